# A folder registers its GoogleTest program with one statement:
#
#   suites += {'name': {'sources': files('a_test.cpp', 'b_test.cpp')}}
#
# That builds tests/name-test, with main() and tests/support, for `meson test name`. Other keys:
#   dependencies  [faro_dep], the public API, by default; [core_dep] to reach hidden symbols
#   depends       targets that the tests run or load
#   cpp_args      more compiler arguments
#   run           false for a program that only a pytest suite starts
#   sanitize      a gtest filter for the cases that also run in sanitizer builds
#
# A suite's files are compiled as one, so they must not give one private name to different things.
#
# A folder of pytest files does likewise, and may also have `depends`, `programs` (the names of
# suites whose programs it starts) and `alone` (true if nothing else may run beside it):
#
#   pytest_suites += {'name': {'folder': meson.current_source_dir()}}

gtest_dep = dependency('gtest', main: true, include_type: 'system', required: get_option('tests'))
gmock_dep = dependency('gmock', include_type: 'system', required: get_option('tests'))
if not (gtest_dep.found() and gmock_dep.found())
  subdir_done()
endif
gtest_deps = [gtest_dep, gmock_dep, fmt_dep, threads_dep]

# More optimization doubles the time to compile tests, and saves little when they run.
test_optimization = sanitized ? [] : ['optimization=1']
test_options = test_optimization + unity

suites = {}
pytest_suites = {}
subdir('support')
subdir('base')
subdir('net')
subdir('bootstrap')
subdir('topology')
subdir('transport')
subdir('runtime')
subdir('collectives')
subdir('collectives/shuffle')
subdir('collectives/table')
subdir('device')
subdir('faults')
subdir('tools')
subdir('perf')
subdir('examples')
subdir('integrations/c')
subdir('integrations/dask')
subdir('integrations/mpi')
subdir('integrations/spark')
subdir('integrations/spark/blocks')
subdir('integrations/torch')
subdir('rdma')
subdir('python')
subdir('install')
subdir('fuzz')

# A program that links the core statically looks for modules beside itself.
run_command('ln', '-sfn', '../lib/faro', meson.current_build_dir() / 'faro', check: true)

# The cases of all suites are compiled as one target, so that they share a precompiled header.
chosen = {}
case_sources = []
# UndefinedBehaviorSanitizer is for the library. In the cases it would only slow the build.
case_args = sanitized ? ['-fno-sanitize=undefined'] : []
case_deps = [support_dep]
foreach name, suite : suites
  needs = []
  needs += suite.get('dependencies', faro_dep)
  if is_disabler(declare_dependency(dependencies: needs)) or (sanitized and 'sanitize' not in suite)
    continue
  endif
  unit = custom_target(
    input: suite['sources'],
    output: name + '-unity.cpp',
    command: ['sh', '-c', 'for file; do echo "#include <$file>"; done', 'sh', '@INPUT@'],
    capture: true,
  )
  chosen += {name: suite + {'dependencies': needs, 'unit': unit}}
  case_sources += unit
  case_args += suite.get('cpp_args', [])
  foreach need : needs
    case_deps += need.partial_dependency(compile_args: true, includes: true)
  endforeach
endforeach
cases = static_library(
  'test-cases',
  case_sources,
  cpp_args: case_args,
  cpp_pch: 'support/pch/tests.hpp',
  dependencies: case_deps,
  override_options: test_optimization + ['unity=off'],
  build_by_default: false,
)

# These start first, so that no long one runs alone at the end.
longest = ['spark', 'install', 'dask', 'collectives', 'faults', 'python', 'torch']

programs = {}
foreach name, suite : chosen
  program = executable(
    name + '-test',
    objects: cases.extract_objects(suite['unit']),
    dependencies: [support_dep, suite['dependencies']],
    override_options: test_options,
    build_by_default: false,
  )
  programs += {name: program}
  if not suite.get('run', true)
    continue
  endif
  test(
    name,
    program,
    args: sanitized ? ['--gtest_filter=' + suite['sanitize']] : [],
    depends: suite.get('depends', []),
    env: {
      # GCC 12's LeakSanitizer misreads the TLS of loaded modules under glibc 2.36, and crashes.
      'ASAN_OPTIONS': 'intercept_tls_get_addr=0',
      'TSAN_OPTIONS': 'suppressions="@0@/support/tsan.supp"'.format(meson.current_source_dir()),
      'UBSAN_OPTIONS': 'halt_on_error=1:print_stacktrace=1',
    },
    priority: (name in longest).to_int(),
    timeout: 900,
  )
endforeach

if sanitized or not with_python
  subdir_done()
elif run_command(python, '-c', 'import pytest', check: false).returncode() != 0
  warning('The Python tests are left out: ' + python.full_path() + ' has no pytest')
  subdir_done()
endif
build_root = meson.project_build_root()
import_path = [build_root / 'integrations/python', meson.current_source_dir() / 'python']
foreach name, suite : pytest_suites
  started = []
  foreach program : suite.get('programs', [])
    started += programs[program]
  endforeach
  test(
    name,
    python,
    args: [
      ['-m', 'pytest', '-q', suite['folder']],
      ['-o', 'pythonpath="@0@" "@1@"'.format(import_path[0], import_path[1])],
      '--junitxml=' + build_root / 'meson-logs' / name + '.pytest.xml',
    ],
    depends: [python_module, faro_command, suite.get('depends', []), started],
    is_parallel: not suite.get('alone', false),
    priority: (name in longest).to_int(),
    timeout: 900,
  )
endforeach
