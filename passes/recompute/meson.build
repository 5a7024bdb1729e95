passes_sources += files(
  'ladder.c',
  'late_gradient.c',
  'long_lived.c',
  'queries.c',
  'recompute.c',
  'repeat.c',
  'step_problem.c',
  'step_rewrite.c',
)
