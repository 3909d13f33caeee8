suites += {
  'faults': {
    'sources': files('chaos_test.cpp', 'guest_test.cpp', 'loss_test.cpp', 'mismatch_test.cpp'),
    'sanitize': 'Mismatch.*/threads_3:Killed.*/mixed_5',
  },
}
