# The modules that libfaro loads on demand. Their sources are in the folders they serve.
module_dir = get_option('libdir') / 'faro'

pmix_dep = dependency('pmix', include_type: 'system', required: get_option('mpi'))
pmix_module = []
if pmix_dep.found()
  pmix_module = shared_module(
    'pmix',
    '../../bootstrap/launchers/pmix_module.cpp',
    name_prefix: '',
    include_directories: source_include,
    dependencies: pmix_dep,
    install: true,
    install_dir: module_dir,
  )
endif

ucx_module = []
if ucx_dep.found()
  ucx_module = shared_module(
    'ucx',
    ucx_module_sources,
    name_prefix: '',
    dependencies: [core_dep, ucx_dep],
    # It takes a few helpers from the core, and must not export what comes with them.
    link_args: '-Wl,--exclude-libs,ALL',
    install: true,
    install_dir: module_dir,
  )
endif

# These link no MPI. They use the one that the program has loaded.
dropin_modules = []
foreach family, mpi : mpi_families
  dropin_modules += shared_module(
    'mpi-' + family,
    dropin_module_sources,
    name_prefix: '',
    dependencies: [core_deps, mpi.partial_dependency(compile_args: true, includes: true)],
    cpp_args: '-fno-plt',
    link_args: '-Wl,--exclude-libs,ALL',
    override_options: unity,
    install_dir: module_dir,
    install_rpath: '$ORIGIN/..',
    kwargs: dropin_kwargs,
  )
endforeach

# These link no CUDA runtime, so they work beside a program that has any version of it.
gpu_modules = []
foreach name, module : {
  'cuda': {'sources': cuda_module_sources, 'found': cuda_dep.found(), 'library': dependency('dl')},
  'nccl': {'sources': nccl_module_sources, 'found': nccl_dep.found(), 'library': nccl_dep},
}
  if module['found']
    gpu_modules += shared_module(
      name,
      module['sources'],
      name_prefix: '',
      include_directories: source_include,
      dependencies: [fmt_dep, cuda_headers_dep, module['library']],
      install: true,
      install_dir: module_dir,
    )
  endif
endforeach

# Newer GPUs compile the PTX when they load it.
if nvcc.found()
  gpu_modules += custom_target(
    input: kernels_source,
    output: 'libfaro-kernels.so',
    depfile: 'libfaro-kernels.d',
    command: [
      [nvcc, '-ccbin', cxx.cmd_array()[-1], '-std=c++20', '-O2', '--expt-relaxed-constexpr'],
      ['-gencode=arch=compute_80,code=sm_80', '-gencode=arch=compute_90,code=[sm_90,compute_90]'],
      ['-DFARO_VERSION="@0@"'.format(meson.project_version()), '-DNDEBUG'],
      ['-I', meson.project_source_root(), '-I', meson.project_source_root() / 'include'],
      ['-shared', '-cudart=static', '-Xcompiler=-fPIC,-fvisibility=hidden'],
      ['-Xlinker=--exclude-libs,ALL,-soname,libfaro-kernels.so'],
      ['-MD', '-MF', '@DEPFILE@', '-o', '@OUTPUT@', '@INPUT@'],
    ],
    install: true,
    install_dir: module_dir,
    install_tag: 'runtime',
  )
endif

# `faro run` preloads this one into programs that have no sanitizer's runtime.
line_buffering_module = shared_module(
  'line-buffering',
  '../../tools/run/preload.c',
  name_prefix: '',
  override_options: ['b_sanitize=none'],
  install: true,
  install_dir: module_dir,
)
subdir('python')
