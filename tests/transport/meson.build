contract_dep = declare_dependency(
  link_whole: static_library(
    'transport-contract',
    'contract.cpp',
    dependencies: [support_dep, core_dep],
    override_options: test_options,
    build_by_default: false,
  ),
  dependencies: [support_dep, core_dep],
)

subdir('tcp')
subdir('ucx')
