gradient_trials = declare_dependency(
  link_with: static_library('differences', 'differences.c', '../plan/simulate.c',
                            dependencies: [passes, codegen, criterion]),
  dependencies: [passes, codegen, criterion],
)

gradient_tests = files(
  'test_control.c',
  'test_form.c',
  'test_layers.c',
  'test_images.c',
  'test_primitives.c',
  'test_random.c',
  'test_scalars.c',
)
test_gradient = executable('test_gradient', gradient_tests, dependencies: gradient_trials)
test('gradient', test_gradient)
test('gradient-random', test_gradient, args: ['--filter', 'random/*'], suite: 'slow',
     env: {'GRADIENT_SEEDS': '5000'}, timeout: 900)
test('gradient-cases', executable('differentiate-cases', 'differentiate_cases.c',
                                  dependencies: [frontend, passes, criterion]),
     suite: 'slow', timeout: 900)
test('gradient-programs', driver_python, args: files('test_programs.py'), depends: arenac,
     env: driver_environment + {
       'PYTHONPATH': driver_environment['PYTHONPATH'] + ':' + meson.project_source_root() / 'tests/train',
       'HAS_EMULATOR': emulator.found() ? '1' : '',
     }, suite: 'slow', timeout: 300)
