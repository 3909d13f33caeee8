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
  # Sanitizer builds need this only to start ranks, and optimizing would double their wait.
  override_options: get_option('b_sanitize') == 'none' ? [] : ['optimization=0'],
  dependencies: [core_dep, cli11_dep, json_dep],
  install: true,
)
