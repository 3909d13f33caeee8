suites += {
  'faults': {
    'sources': files(
      'guest_test.cpp',
      'healing_test.cpp',
      'loss_test.cpp',
      'mismatch_test.cpp',
      'reclaim_test.cpp',
      'run_ahead_test.cpp',
      'suspension_test.cpp',
    ),
    'sanitize': 'Mismatch.*/threads_3:RunAhead.*/threads_3:Killed.*/mixed_5:Reclaim.Leaks*',
  },
}
suites += {
  'chaos': {'sources': files('chaos_test.cpp'), 'dependencies': core_dep, 'depends': ucx_module},
}
# A program of its own, since it replaces operator new.
suites += {
  'allocation': {
    'sources': files('allocation_test.cpp'),
    'dependencies': [core_dep, failing_allocator_dep],
    'depends': ucx_module,
    'sanitize': '*/shm_3:*/tcp_2',
  },
}
