# A folder registers its GoogleTest program with one statement:
#
#   suites += {'name': {'sources': files('a_test.cpp', 'b_test.cpp')}}
#
# That builds tests/name-test, with main() and tests/support, for `meson test name`. Other keys:
#   dependencies  [faro_dep], the public API, by default; [core_dep] to reach hidden symbols
#   depends       targets that the tests run or load
#   cpp_args      more compiler arguments
#   sanitize      a gtest filter for the cases that also run in sanitizer builds
#   alone         true if no other program may run beside it

gtest_dep = dependency('gtest', main: true, include_type: 'system', required: get_option('tests'))
gmock_dep = dependency('gmock', include_type: 'system', required: get_option('tests'))
if not (gtest_dep.found() and gmock_dep.found())
  subdir_done()
endif
gtest_deps = [gtest_dep, gmock_dep, fmt_dep, threads_dep]

# More optimization doubles the time to compile tests, and saves little when they run.
test_options = ['optimization=1']

suites = {}
subdir('support')
subdir('base')
subdir('bootstrap')
subdir('topology')
subdir('transport')
subdir('collectives')
subdir('shuffle')
subdir('faults')
subdir('tools')
subdir('perf')
subdir('examples')
subdir('integrations/mpi')
subdir('fuzz')

# A program that links the core statically looks for modules beside itself.
run_command('ln', '-sfn', '../lib/faro', meson.current_build_dir() / 'faro', check: true)

sanitized = get_option('b_sanitize') != 'none'
foreach name, suite : suites
  if sanitized and 'sanitize' not in suite
    continue
  endif
  test(
    name,
    executable(
      name + '-test',
      suite['sources'],
      cpp_args: suite.get('cpp_args', []),
      dependencies: [support_dep, suite.get('dependencies', faro_dep)],
      override_options: test_options,
      build_by_default: false,
    ),
    args: sanitized ? ['--gtest_filter=' + suite['sanitize']] : [],
    depends: suite.get('depends', []),
    is_parallel: not suite.get('alone', false),
    env: {'UBSAN_OPTIONS': 'halt_on_error=1:print_stacktrace=1'},
    timeout: 900,
  )
endforeach
