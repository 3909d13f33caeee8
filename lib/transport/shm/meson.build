core_sources += files(
  'bell.cpp',
  'door.cpp',
  'mesh.cpp',
  'messages.cpp',
  'neighbor.cpp',
  'tiers.cpp',
)
