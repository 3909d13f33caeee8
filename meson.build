project(
  'faro',
  'c',
  'cpp',
  version: '0.1.0',
  meson_version: '>=1.0.0',
  default_options: [
    'c_std=c99',
    'cpp_std=c++20',
    'buildtype=release',
    'warning_level=3',
    'libdir=lib',
    'pkgconfig.relocatable=true',
  ],
)

cxx = meson.get_compiler('cpp')
add_project_arguments(
  '-DFARO_VERSION="@0@"'.format(meson.project_version()),
  '-fvisibility=hidden',
  '-fvisibility-inlines-hidden',
  cxx.get_supported_arguments(
    '-Wshadow',
    '-Wconversion',
    '-Wno-sign-conversion',
    # Meson asks for it, but interfaces here have protected destructors, which are safe.
    '-Wno-non-virtual-dtor',
    # GCC 12 sees overlaps in std::string's own code (GCC bug 105329).
    '-Wno-restrict',
    # Fences here order wake-ups, never data, so ThreadSanitizer need not see them.
    '-Wno-tsan',
  ),
  language: 'cpp',
)

# Compiling many files as one cuts a build to a third. Tests and commands are always built so. The
# library's files stay apart, which makes an edit quick, except under a sanitizer.
sanitized = get_option('b_sanitize') != 'none'
unity = ['unity=on', 'unity_size=48']
library_options = sanitized ? unity : []

public_include = include_directories('include')
source_include = include_directories('.', 'include')

threads_dep = dependency('threads')
fmt_dep = dependency('fmt', include_type: 'system')
core_deps = [
  threads_dep,
  fmt_dep,
  dependency('dl'),
  dependency('hwloc', version: ['>=2.1', '<3'], include_type: 'system'),
  dependency('liblz4', include_type: 'system'),
  dependency('libsodium', include_type: 'system'),
  dependency('libzstd', version: '>=1.4.8', include_type: 'system'),
  dependency('nlohmann_json', include_type: 'system'),
]

# Only the headers: combine_kernels.cpp says why.
highway_dep = dependency('libhwy', version: '>=1.0.3', include_type: 'system')
highway_dep = highway_dep.partial_dependency(compile_args: true, includes: true)

ucx_dep = dependency('ucx', version: '>=1.13', include_type: 'system', required: get_option('ucx'))

# Meson looks in CUDA_PATH, then in /usr/local/cuda. NCCL may be there or with the system's libraries.
cuda_wanted = {'version': '>=12.5', 'static': false, 'include_type': 'system'}
cuda_dep = dependency('cuda', modules: 'cudart', required: get_option('cuda'), kwargs: cuda_wanted)
cuda_headers_dep = cuda_dep.partial_dependency(compile_args: true, includes: true)

# Without the kernels, GPU tables are partitioned in host memory. Sanitizer builds use their double.
nvcc = dependency('', required: false)
cuda_root = run_command('sh', '-c', 'printf %s "${CUDA_PATH:-/usr/local/cuda}"', check: true).stdout()
if cuda_dep.found() and not sanitized
  nvcc = find_program(cuda_root / 'bin/nvcc', 'nvcc', required: false)
endif

nccl = get_option('nccl').require(cuda_dep.found(), error_message: 'NCCL needs CUDA')
nccl_dep = dependency('', required: false)
if nccl.allowed()
  nccl_dep = dependency('cuda', modules: ['cudart', 'nccl'], required: false, kwargs: cuda_wanted)
  if not nccl_dep.found()
    nccl_dep = cxx.find_library('nccl', has_headers: 'nccl.h', header_dependencies: cuda_dep, required: nccl)
  endif
endif

# NVTX has only headers.
with_nvtx = cxx.has_header('nvtx3/nvToolsExt.h', dependencies: cuda_headers_dep, required: get_option('nvtx'))
add_project_arguments('-DHAVE_NVTX=@0@'.format(with_nvtx.to_int()), language: 'cpp')
if with_nvtx
  core_deps += cuda_headers_dep
endif

# faro uses MPI's C interface only.
mpi_c_only = ['-DOMPI_SKIP_MPICXX', '-DMPICH_SKIP_MPICXX']
mpi_dep = disabler()
mpi_wanted = {'include_type': 'system', 'required': get_option('mpi')}
if get_option('mpi_package') == ''
  mpi_c_dep = dependency('mpi', language: 'c', kwargs: mpi_wanted)
else
  mpi_c_dep = dependency(get_option('mpi_package'), kwargs: mpi_wanted)
endif
if mpi_c_dep.found()
  mpi_dep = declare_dependency(
    dependencies: mpi_c_dep,
    compile_args: mpi_c_only,
  )
endif

summary(
  {
    'UCX': ucx_dep.found(),
    'MPI': mpi_c_dep.found(),
    'CUDA': cuda_dep.found(),
    'GPU kernels': nvcc.found(),
    'NCCL': nccl_dep.found(),
    'NVTX': with_nvtx,
  },
  bool_yn: true,
  section: 'Optional features',
)

# Each folder adds its files to this.
core_sources = []
subdir('lib/base')
subdir('lib/net')
subdir('lib/topology')
subdir('lib/device')
subdir('lib/memory')
subdir('lib/arrow')
subdir('bootstrap')
subdir('lib/transport')
subdir('lib/runtime')
subdir('collectives')

subdir('integrations/c')
subdir('integrations/mpi')
subdir('lib')
subdir('integrations/spark/blocks')
install_subdir('include/faro', install_dir: get_option('includedir'))

subdir('tools')
subdir('integrations')
if get_option('wheel')
  subdir_done()
endif
subdir('perf')
subdir('examples')
subdir('tests')
