core_sources += files(
  'budget.cpp',
  'checksum.cpp',
  'chunk_exchange.cpp',
  'copy.cpp',
  'default_limit.cpp',
  'device_heap.cpp',
  'free_list.cpp',
  'gpu_memory.cpp',
  'heap.cpp',
  'segment.cpp',
  'spill_file.cpp',
  'spiller.cpp',
)

core_deps += dependency('libxxhash', include_type: 'system')
