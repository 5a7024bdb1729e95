codegen_sources += files(
  'expression.c',
  'indexing.c',
  'lines.c',
  'map.c',
  'nest.c',
  'reduce.c',
  'table.c',
  'window.c',
)
