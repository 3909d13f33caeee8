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
    'drop_in.cpp',
    'main.cpp',
    'run.cpp',
    'run/children.cpp',
    'run/culprits.cpp',
    'run/job.cpp',
    'run/line_buffering.cpp',
    'run/line_merger.cpp',
    'run/outcome.cpp',
    'run/pipe.cpp',
    'run/prompt.cpp',
    'run/rank.cpp',
    'run/relay.cpp',
    'run/signal_probe.cpp',
    'run/supervisor.cpp',
    'run/watch.cpp',
    'settings.cpp',
    'text.cpp',
    'topology.cpp',
  ),
  cpp_args: '-DLIBRARY_DIRECTORY="@0@"'.format(get_option('libdir')),
  # Its own code is not on a hot path, and more optimization doubles the time to compile it.
  override_options: unity + (get_option('optimization') in ['2', '3'] ? ['optimization=1'] : []),
  dependencies: [core_dep, cli11_dep, json_dep],
  # Not linked, but whoever builds the command needs them.
  link_depends: [line_buffering_module, sitecustomize],
  install: true,
)
