passes_sources += files(
  'decompose.c',
  'precision.c',
  'simplify.c',
  'states.c',
)
