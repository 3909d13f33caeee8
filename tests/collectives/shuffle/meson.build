suites += {
  'shuffle': {
    'sources': files(
      'compression_test.cpp',
      'failure_test.cpp',
      'parts_test.cpp',
      'shuffle_test.cpp',
      'spill_test.cpp',
    ),
    'dependencies': [core_dep],
    'sanitize': '*/threads_3:*/tcp_3:Budget.*:Codec.*:Compression.K*:Parcel.*:Shuffle.R*:ShuffleErrors.*:Spill.A*',
  },
}
suites += {
  'limits': {
    'sources': files('limits_test.cpp'),
    'dependencies': [core_dep],
    'depends': [faro_command, ucx_module],
  },
}
