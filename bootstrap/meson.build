core_sources += files(
  'callback.cpp',
  'launchers.cpp',
  'store.cpp',
  'store_server.cpp',
  'store_wire.cpp',
  'threads.cpp',
)
