ir_sources += files(
  'along.c',
  'bands.c',
  'composites.c',
  'control.c',
  'elementwise.c',
  'indexing.c',
  'products.c',
  'recurrent.c',
  'views.c',
  'window.c',
)
