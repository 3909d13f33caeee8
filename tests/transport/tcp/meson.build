suites += {
  'tcp': {
    'sources': files('hosts_test.cpp', 'tcp_test.cpp'),
    'dependencies': [contract_dep],
    'sanitize': 'Frames.*',
  },
}
