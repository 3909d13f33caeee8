core_sources += files(
  'channel.cpp',
  'directory.cpp',
  'exit_list.cpp',
  'roll_call.cpp',
  'roster.cpp',
  'runtime.cpp',
  'startup.cpp',
  'switchboard.cpp',
  'vigil.cpp',
  'waiter.cpp',
  'watcher.cpp',
  'worker.cpp',
)
