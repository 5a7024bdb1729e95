frontend_sources += files(
  'attention.c',
  'blocks.c',
  'domain.c',
  'fused.c',
  'group_query.c',
  'normalize.c',
  'products.c',
  'qlinear.c',
  'rotary.c',
)
