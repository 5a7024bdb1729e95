passes_sources += files(
  'arithmetic.c',
  'cache.c',
  'compress.c',
  'dynamic.c',
  'integers.c',
  'lookup.c',
  'operands.c',
  'products.c',
  'sink.c',
  'weights.c',
)
