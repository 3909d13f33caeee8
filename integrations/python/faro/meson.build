package_files = [
  '__init__.py',
  '_arguments.py',
  '_arrays.py',
  '_calls.py',
  '_collectives.py',
  '_command.py',
  '_communicator.py',
  '_conversion.py',
  '_core.pyi',
  '_cudf.py',
  '_descriptions.py',
  '_errors.py',
  '_gpu.py',
  '_join.py',
  '_libraries.py',
  '_member.py',
  '_memory.py',
  '_messages.py',
  '_nccl.py',
  '_objects.py',
  '_optional.py',
  '_planned.py',
  '_pools.py',
  '_progress.py',
  '_reductions.py',
  '_run.py',
  '_scatter.py',
  '_shuffle.py',
  '_signatures.py',
  '_table.py',
  '_table_input.py',
  'py.typed',
]
subpackages = ['dask', 'torch']

python.install_sources(package_files, subdir: 'faro')
foreach name : subpackages
  install_subdir(
    name,
    exclude_directories: '__pycache__',
    install_dir: python.get_install_dir(subdir: 'faro'),
    install_tag: 'python-runtime',
  )
endforeach

# These make the build directory a package too, which tests and benchmarks import.
foreach name : package_files + subpackages
  link = [meson.current_source_dir() / name, meson.current_build_dir() / name]
  run_command('ln', '-sfn', link, check: true)
endforeach

# PyTorch and Dask find faro by its entry points. A wheel gets them from pyproject.toml.
beside_package = ['../faro_dask.py']
python.install_sources(beside_package)
if not get_option('wheel')
  foreach metadata : ['../faro_dask.dist-info', '../faro_torch.dist-info']
    install_subdir(metadata, install_dir: python.get_install_dir())
    beside_package += metadata
  endforeach
endif
foreach name : beside_package
  link = [meson.current_source_dir() / name, meson.current_build_dir() / name]
  run_command('ln', '-sfn', link, check: true)
endforeach

to_library = run_command(
  python,
  '-c',
  'import os, sys; print(os.path.relpath(*sys.argv[1:]))',
  get_option('prefix') / get_option('libdir'),
  get_option('prefix') / python.get_install_dir(subdir: 'faro'),
  check: true,
)
python_module = python.extension_module(
  '_core',
  binding_sources,
  # libfaro does not export the parser of sizes.
  '../../../lib/base/units.cpp',
  include_directories: source_include,
  dependencies: [faro_dep, fmt_dep, nanobind_headers],
  link_with: nanobind_lib,
  override_options: ['optimization=1'],
  subdir: 'faro',
  install: true,
  # A wheel's builder sets the path itself.
  install_rpath: get_option('wheel') ? '' : '$ORIGIN' / to_library.stdout().strip(),
)
