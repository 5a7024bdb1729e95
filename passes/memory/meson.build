passes_sources += files(
  'alias.c',
  'arena.c',
  'axis_order.c',
  'buffers.c',
  'choose_layouts.c',
  'layouts.c',
  'lower.c',
  'placement.c',
  'profile.c',
  'remarks.c',
  'schedule.c',
  'timeline.c',
)
