suites += {
  'tools': {
    'sources': files('faro_test.cpp', '../../tools/run/cores.cpp'),
    'dependencies': [core_dep],
    'depends': [faro_command],
  },
}
