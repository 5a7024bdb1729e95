passes_sources += files(
  'budget.c',
  'search.c',
  'strategy.c',
  'tuning.c',
)
