passes_sources += files(
  'recompute.c',
)
