if ucx_dep.found()
  suites += {
    'ucx': {
      'sources': files('card_test.cpp', 'ucx_test.cpp') + ucx_card_source,
      'dependencies': core_dep,
      'depends': ucx_module,
    },
  }
endif
