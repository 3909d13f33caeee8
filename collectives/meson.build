core_sources += files(
  'allreduce.cpp',
  'bulk.cpp',
  'call.cpp',
  'communicator.cpp',
  'describe.cpp',
  'exchange.cpp',
  'group.cpp',
  'join.cpp',
  'plan.cpp',
  'queue.cpp',
  'relay.cpp',
  'request.cpp',
  'schedule.cpp',
  'shrink.cpp',
  'split.cpp',
  'state.cpp',
  'subgroup.cpp',
)

subdir('gpu')
subdir('shuffle')
subdir('table')
