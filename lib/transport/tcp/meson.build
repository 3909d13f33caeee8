core_sources += files(
  'connection.cpp',
  'inbox.cpp',
  'lender.cpp',
  'outbox.cpp',
  'tcp.cpp',
)
