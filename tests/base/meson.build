suites += {'network': {'sources': files('network_test.cpp'), 'dependencies': [core_dep], 'sanitize': '*'}}
suites += {'base': {'sources': files('base_test.cpp'), 'dependencies': [core_dep], 'sanitize': '*'}}
