codegen_sources += files(
  'arch.c', 'attention.c', 'channel_sums.c', 'conv.c', 'fields.c', 'filters.c', 'image.c',
  'integer.c', 'lookup.c', 'matmul.c', 'narrow.c', 'narrow_floats.c', 'normalize.c', 'panels.c', 'pool.c',
  'recurrent.c', 'strassen.c', 'target.c', 'weight_gradient.c', 'winograd.c', 'patching.c', 'winograd_training.c',
  'transpose.c',
)
