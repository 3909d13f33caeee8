cli11_dep = dependency('CLI11', include_type: 'system')
json_dep = dependency('nlohmann_json', include_type: 'system')

faro_command = executable(
  'faro',
  files(
    'bind.cpp',
    'binding.cpp',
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
  dependencies: [core_dep, cli11_dep, json_dep],
  install: true,
)
