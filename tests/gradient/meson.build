gradient_trials = declare_dependency(
  link_with: static_library('differences', 'differences.c', dependencies: [passes, criterion]),
  dependencies: [passes, criterion],
)

gradient_tests = files(
  'test_primitives.c',
  'test_scalars.c',
)
test('gradient', executable('test_gradient', gradient_tests, dependencies: gradient_trials))
