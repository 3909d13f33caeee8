cli11_dep = dependency('CLI11', include_type: 'system')
json_dep = dependency('nlohmann_json', include_type: 'system')

faro_command = executable(
  'faro',
  files(
    'bind.cpp',
    'binding.cpp',
    'doctor.cpp',
    'doctor/devices.cpp',
    'doctor/links.cpp',
    'doctor/measure.cpp',
    'doctor/report.cpp',
    'doctor/resources.cpp',
    'doctor/settings.cpp',
    'main.cpp',
    'run.cpp',
    'run/children.cpp',
    'run/job.cpp',
    'run/rank.cpp',
    'run/relay.cpp',
    'run/supervisor.cpp',
    'settings.cpp',
    'text.cpp',
    'topology.cpp',
  ),
  cpp_args: '-DLIBRARY_DIRECTORY="@0@"'.format(get_option('libdir')),
  cpp_pch: '../lib/base/pch/core.hpp',
  dependencies: [core_dep, cli11_dep, json_dep],
  install: true,
)
