passes_sources += files(
  'alternatives.c',
  'arena.c',
  'budget.c',
  'calibrate.c',
  'corrections.c',
  'graft.c',
  'refusal.c',
  'rivals.c',
  'search.c',
  'strategy.c',
  'tuning.c',
  'workshop.c',
)
