passes_sources += files(
  'ahead.c',
  'holds.c',
  'layers.c',
  'loads.c',
  'residents.c',
  'skyline.c',
  'split.c',
  'tables.c',
  'windows.c',
)
