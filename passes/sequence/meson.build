passes_sources += files(
  'families.c',
  'links.c',
  'sequence.c',
  'work.c',
)
