cli11_dep = dependency('CLI11', include_type: 'system')

faro_command = executable(
  'faro',
  files(
    'main.cpp',
    'run.cpp',
    'run/children.cpp',
    'run/cores.cpp',
    'run/job.cpp',
    'run/rank.cpp',
    'run/relay.cpp',
    'run/supervisor.cpp',
    'settings.cpp',
  ),
  dependencies: [core_dep, cli11_dep],
  install: true,
)
