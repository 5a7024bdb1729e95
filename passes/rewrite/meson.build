passes_sources += files(
  'decompose.c',
  'precision.c',
  'precision_needs.c',
  'precision_roles.c',
  'precision_sizes.c',
  'precision_widen.c',
  'projections.c',
  'samples.c',
  'simplify.c',
  'states.c',
  'substitute.c',
  'unify.c',
)
