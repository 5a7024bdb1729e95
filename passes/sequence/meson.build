passes_sources += files(
  'sequence.c',
)
