passes_sources += files(
  'bytes.c',
  'families.c',
  'indexed.c',
  'links.c',
  'sequence.c',
  'work.c',
)
