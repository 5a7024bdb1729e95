passes_sources += files(
  'activity.c',
  'control.c',
  'copy.c',
  'cross_entropy.c',
  'gradient.c',
  'masks.c',
  'missing.c',
  'patches.c',
  'rows.c',
  'softplus.c',
  'sweep.c',
  'trim.c',
)
