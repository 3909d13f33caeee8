core_sources += files(
  'heap.cpp',
  'segment.cpp',
)
