with_mpi = mpi_dep.found()
faro_perf = executable(
  'faro-perf',
  files(
    '../lib/base/units.cpp',
    'collective.cpp',
    'main.cpp',
    'measure.cpp',
    'payload.cpp',
    'plan.cpp',
    'report.cpp',
    'shuffle.cpp',
    'table.cpp',
    'table_check.cpp',
    'table_input.cpp',
    nccl_dep.found() ? 'gpu.cpp' : 'no_gpu.cpp',
    with_mpi ? 'peer_mpi.cpp' : 'no_mpi.cpp',
  ),
  include_directories: source_include,
  # The script named compare would shadow the standard header.
  implicit_include_directories: false,
  dependencies: [
    faro_dep,
    fmt_dep,
    cli11_dep,
    cuda_headers_dep,
    dependency('dl'),
    dependency('nlohmann_json', include_type: 'system'),
    with_mpi ? mpi_dep : [],
  ],
  override_options: unity,
  install: true,
  install_rpath: '$ORIGIN/..' / get_option('libdir'),
)

executable(
  'spill-perf',
  'spill.cpp',
  implicit_include_directories: false,
  dependencies: [faro_dep, fmt_dep],
  build_by_default: false,
)
