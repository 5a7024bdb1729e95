passes_sources += files(
  'arithmetic.c',
  'compress.c',
  'dynamic.c',
  'integers.c',
  'lookup.c',
  'operands.c',
  'products.c',
  'sink.c',
  'weights.c',
)
