core_sources += files(
  'budget.cpp',
  'copy.cpp',
  'heap.cpp',
  'segment.cpp',
  'spill_file.cpp',
  'spiller.cpp',
)
