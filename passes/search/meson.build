passes_sources += files(
  'alternatives.c',
  'budget.c',
  'search.c',
  'strategy.c',
  'tuning.c',
)
