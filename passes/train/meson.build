passes_sources += files(
  'adamw.c',
  'backward.c',
  'loss.c',
  'optimizer.c',
  'order.c',
  'pending.c',
  'rows.c',
  'sgd.c',
  'update.c',
)
