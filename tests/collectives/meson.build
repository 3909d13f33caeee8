suites += {
  'collectives': {
    'sources': files('bad_input_test.cpp', 'groups_test.cpp', 'huge_test.cpp', 'results_test.cpp'),
    'sanitize': '*/threads_3:Groups.*/mixed_5:*Promises*/threads_8:WaitHook.*:TwoCalls*-Huge*',
  },
  'small-path': {'sources': files('small_path_test.cpp')},
  'mpi-oracle': {'sources': files('mpi_oracle_test.cpp'), 'dependencies': [faro_dep, mpi_dep]},
}
