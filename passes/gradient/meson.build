passes_sources += files(
  'activity.c',
  'control.c',
  'cross_entropy.c',
  'gradient.c',
  'missing.c',
  'patches.c',
  'rows.c',
  'sweep.c',
)
