core_sources += files(
  'budget.cpp',
  'heap.cpp',
  'segment.cpp',
)
