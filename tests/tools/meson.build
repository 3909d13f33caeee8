current_gpu = shared_module(
  'cuda',
  'current_gpu.cpp',
  name_suffix: 'so.1',
  include_directories: public_include,
  link_args: '-Wl,-soname,libcuda.so.1',
  build_by_default: false,
)
noisy_link = shared_module(
  'noisy-link',
  'noisy_link.cpp',
  include_directories: public_include,
  build_by_default: false,
)
placement_probe = executable(
  'placement-probe',
  'probe.cpp',
  dependencies: faro_dep,
  override_options: test_options,
  build_by_default: false,
)

suites += {
  'tools': {
    'sources': files(
      '../../tools/doctor/links.cpp',
      'doctor_test.cpp',
      'faro_test.cpp',
      'placement_test.cpp',
    ),
    'dependencies': [core_dep, json_dep],
    'depends': [
      current_gpu,
      faro_command,
      gpu_doubles,
      gpu_modules,
      noisy_link,
      placement_probe,
      ucx_module,
    ],
  },
}
