suites += {
  'examples': {
    'sources': files('word_count_test.cpp'),
    'dependencies': [],
    'depends': [faro_command, word_count],
  },
}
