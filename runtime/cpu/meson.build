cpu_runtime = files(
  'activation.c', 'attention.c', 'attention_few.c', 'attention_gradient.c', 'channel_sums.c',
  'channelwise.c', 'conv.c', 'depthwise_gradient.c', 'filters.c', 'keys.c', 'lookup.c',
  'matmul.c', 'normalize.c', 'one_row.c', 'patches.c', 'processor.c', 'product.c', 'recurrent.c',
  'recurrent_gradient.c', 'sliding.c', 'strassen.c', 'strip.c', 'threads.c', 'tile.c', 'unpacked.c',
  'span_tile.c', 'transpose.c',
  'unpool.c', 'weight_gradient.c', 'window.c', 'winograd.c', 'winograd_training.c',
  'shallow.c', 'winograd_inputs.c', 'winograd_outputs.c', 'winograd_products.c', 'winograd_tiles.c',
)
runtime_files += cpu_runtime + files(
  'activation.h', 'attention.h', 'channel_sums.h', 'channelwise.h', 'conv.h', 'filters.h',
  'interleave.h', 'keys.h', 'lookup.h', 'matmul.h', 'narrow_weights.h', 'normalize.h', 'one_row.h',
  'operands.h', 'patches.h', 'points.h', 'processor.h', 'product.h', 'prologue.h', 'recurrent.h',
  'rows.h', 'scores.h', 'sliding.h', 'strassen.h', 'strip.h', 'threads.h', 'tile.h', 'unpacked.h',
  'span_tile.h', 'transpose.h', 'tuning.h',
  'unpool.h', 'vector.h', 'weight_gradient.h', 'window.h', 'winograd.h', 'winograd_training.h',
  'shallow.h', 'winograd_block.h', 'winograd_sizes.h', 'winograd_tiles.h',
)
subdir('narrow')
