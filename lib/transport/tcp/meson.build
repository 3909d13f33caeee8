core_sources += files(
  'connection.cpp',
  'inbox.cpp',
  'outbox.cpp',
  'tcp.cpp',
)
