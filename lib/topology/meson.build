core_sources += files(
  'cgroup.cpp',
  'hosts.cpp',
  'machine.cpp',
  'routes.cpp',
)
