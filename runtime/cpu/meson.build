cpu_runtime = files(
  'activation.c', 'attention.c', 'channelwise.c', 'conv.c', 'matmul.c', 'normalize.c',
  'processor.c', 'product.c', 'recurrent.c', 'sliding.c', 'strassen.c', 'strip.c', 'threads.c',
  'tile.c', 'window.c', 'winograd.c',
)
runtime_files += cpu_runtime + files(
  'activation.h', 'attention.h', 'channelwise.h', 'conv.h', 'interleave.h', 'matmul.h',
  'normalize.h', 'operands.h', 'processor.h', 'product.h', 'recurrent.h', 'rows.h', 'sliding.h',
  'strassen.h', 'strip.h', 'threads.h', 'tile.h', 'vector.h', 'window.h', 'winograd.h',
)
