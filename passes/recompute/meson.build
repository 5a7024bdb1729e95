passes_sources += files(
  'long_lived.c',
  'queries.c',
  'recompute.c',
  'repeat.c',
)
