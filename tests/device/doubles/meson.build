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
  'memory.cpp',
  soversion: cuda_dep.version().split('.')[0],
  link_args: '-Wl,--default-symver',
  kwargs: double_options,
)
nccl_double = shared_library(
  'nccl',
  'nccl.cpp',
  soversion: '2',
  link_with: cuda_double,
  kwargs: double_options,
)

# Meson puts the libraries that a test depends on in its LD_LIBRARY_PATH, where these would pass
# for hardware. So tests depend on a stamp.
gpu_doubles = custom_target(
  output: 'built.stamp',
  command: ['touch', '@OUTPUT@'],
  depends: [cuda_double, nccl_double],
  build_by_default: false,
)
