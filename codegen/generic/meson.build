codegen_sources += files(
  'blend.c',
  'expression.c',
  'indexing.c',
  'lines.c',
  'load_rows.c',
  'map.c',
  'nest.c',
  'reduce.c',
  'sizes.c',
  'window.c',
)
