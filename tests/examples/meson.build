suites += {
  'examples': {
    'sources': files('examples_test.cpp'),
    'dependencies': [],
    'depends': [faro_command, recover, terasort, word_count],
  },
}
