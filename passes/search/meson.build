passes_sources += files(
  'alternatives.c',
  'arena.c',
  'budget.c',
  'refusal.c',
  'search.c',
  'strategy.c',
  'tuning.c',
)
