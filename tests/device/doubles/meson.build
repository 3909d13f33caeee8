# They have the real libraries' names and symbol versions, so a process that has loaded them, or
# has this directory in LD_LIBRARY_PATH, gives them to faro's modules.
double_options = {
  'include_directories': source_include,
  'dependencies': [cuda_headers_dep, threads_dep],
  'override_options': test_options,
  'build_by_default': false,
}
cuda_double = shared_library(
  'cudart',
  'cuda.cpp',
  'driver.cpp',
  'mapping.cpp',
  'memory.cpp',
  soversion: cuda_dep.version().split('.')[0],
  link_args: '-Wl,--default-symver',
  kwargs: double_options,
)
driver_double = shared_library(
  'cuda',
  'driver_name.c',
  soversion: '1',
  link_with: cuda_double,
  build_by_default: false,
)
kernels_double = shared_library(
  'faro-kernels',
  'kernels.cpp',
  cpp_args: [
    '-DTHRUST_DEVICE_SYSTEM=THRUST_DEVICE_SYSTEM_CPP',
    # Thrust is there since CUDA 13.
    '-isystem' + cuda_root / 'include/cccl',
    # Thrust's sort passes an empty tag object through a null pointer, and never reads it.
    '-fno-sanitize=null',
  ],
  link_with: cuda_double,
  kwargs: double_options,
)
nccl_double = shared_library(
  'nccl',
  'nccl.cpp',
  soversion: '2',
  link_with: cuda_double,
  kwargs: double_options,
)

ucx_double = []
if ucx_dep.found()
  ucx_double = shared_library(
    'ucx-gpu',
    'ucx.cpp',
    dependencies: [dependency('dl'), ucx_dep.partial_dependency(compile_args: true, includes: true)],
    build_by_default: false,
  )
endif

# Meson puts the libraries that a test depends on in its LD_LIBRARY_PATH, where these would pass
# for hardware. So tests depend on a stamp.
gpu_doubles = custom_target(
  output: 'built.stamp',
  command: ['touch', '@OUTPUT@'],
  depends: [cuda_double, driver_double, kernels_double, nccl_double, ucx_double],
  build_by_default: false,
)
