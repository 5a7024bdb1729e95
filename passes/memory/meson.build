passes_sources += files(
  'alias.c',
  'arena.c',
  'buffers.c',
  'layouts.c',
  'lower.c',
  'placement.c',
  'schedule.c',
  'timeline.c',
)
