runtime_files += files(
  'activation.c', 'activation.h', 'attention.c', 'attention.h', 'channelwise.c', 'channelwise.h',
  'conv.c', 'conv.h', 'matmul.c', 'matmul.h', 'normalize.c', 'normalize.h', 'operands.h',
  'processor.c', 'processor.h', 'product.c', 'product.h', 'recurrent.c', 'recurrent.h', 'rows.h',
  'sliding.c', 'sliding.h', 'strassen.c', 'strassen.h', 'strip.c', 'strip.h', 'threads.c',
  'threads.h', 'tile.c', 'tile.h', 'vector.h', 'window.c', 'window.h', 'winograd.c', 'winograd.h',
)
