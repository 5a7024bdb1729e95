passes_sources += files(
  'adamw.c',
  'backward.c',
  'gates.c',
  'initialize.c',
  'loss.c',
  'optimizer.c',
  'order.c',
  'parallel.c',
  'rows.c',
  'sgd.c',
  'update.c',
)
