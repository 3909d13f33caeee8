corrupt_module = shared_module(
  'corrupt',
  'corrupt.cpp',
  include_directories: public_include,
  build_by_default: false,
)
suites += {
  'perf': {
    'sources': files('perf_test.cpp'),
    'dependencies': [faro_dep, json_dep],
    'depends': [faro_perf, faro_command, corrupt_module, gpu_doubles, gpu_modules],
  },
}
