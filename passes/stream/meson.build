passes_sources += files(
  'loads.c',
  'split.c',
)
