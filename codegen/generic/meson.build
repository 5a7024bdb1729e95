codegen_sources += files(
  'all_reduce.c',
  'blend.c',
  'expression.c',
  'guard.c',
  'indexing.c',
  'lines.c',
  'load_rows.c',
  'map.c',
  'nest.c',
  'reduce.c',
  'sizes.c',
  'window.c',
)
