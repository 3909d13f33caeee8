core_sources += files(
  'descriptor.cpp',
  'error.cpp',
  'log.cpp',
  'module.cpp',
  'secret.cpp',
  'settings.cpp',
  'thread.cpp',
  'units.cpp',
  'wire.cpp',
)
