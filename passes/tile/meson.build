passes_sources += files(
  'chain.c',
  'cost.c',
  'rewrite.c',
  'sequence.c',
  'stored.c',
  'tile.c',
)
