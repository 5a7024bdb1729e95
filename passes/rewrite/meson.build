passes_sources += files(
  'decompose.c',
  'precision.c',
  'projections.c',
  'simplify.c',
  'states.c',
)
