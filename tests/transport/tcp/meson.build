suites += {'tcp': {'sources': files('tcp_test.cpp'), 'dependencies': [contract_dep]}}
