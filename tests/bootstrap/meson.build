suites += {'store': {'sources': files('store_test.cpp'), 'dependencies': [core_dep]}}
