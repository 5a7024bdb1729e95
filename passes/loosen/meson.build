passes_sources += files(
  'copies.c',
  'feeders.c',
  'last_ticks.c',
  'loosen.c',
  'norms.c',
  'pieces.c',
  'projections.c',
  'rolls.c',
  'seams.c',
)
