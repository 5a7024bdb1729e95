passes_sources += files(
  'ahead.c',
  'holds.c',
  'layers.c',
  'loads.c',
  'residents.c',
  'runs.c',
  'split.c',
  'tables.c',
  'windows.c',
)
