if ucx_dep.found()
  suites += {
    'ucx': {
      'sources': files('card_test.cpp', 'ucx_test.cpp') + ucx_card_source,
      'dependencies': contract_dep,
      'depends': ucx_module,
    },
  }
endif
