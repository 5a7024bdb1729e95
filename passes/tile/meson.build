passes_sources += files(
  'chain.c',
  'cost.c',
  'estimate.c',
  'piece.c',
  'rewrite.c',
  'stored.c',
  'stretch.c',
  'tile.c',
  'trip.c',
)
