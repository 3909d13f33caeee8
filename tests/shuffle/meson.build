suites += {
  'shuffle': {
    'sources': files('failure_test.cpp', 'parts_test.cpp', 'shuffle_test.cpp'),
    'dependencies': [core_dep],
    'sanitize': '*',
  },
}
