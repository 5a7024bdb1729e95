passes_sources += files(
  'arithmetic.c',
  'compress.c',
  'dynamic.c',
  'explain.c',
  'integers.c',
  'lookup.c',
  'operands.c',
  'products.c',
  'raise.c',
  'sink.c',
  'turn.c',
  'weights.c',
)
