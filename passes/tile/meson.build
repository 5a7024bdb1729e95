passes_sources += files(
  'chain.c',
  'cost.c',
  'estimate.c',
  'rewrite.c',
  'stored.c',
  'tile.c',
)
