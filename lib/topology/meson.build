core_sources += files(
  'cgroup.cpp',
  'distance.cpp',
  'drivers.cpp',
  'hardware.cpp',
  'hosts.cpp',
  'machine.cpp',
  'placement.cpp',
  'routes.cpp',
  'site.cpp',
)
