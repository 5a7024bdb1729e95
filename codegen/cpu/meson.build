codegen_sources += files(
  'arch.c', 'attention.c', 'conv.c', 'fields.c', 'image.c', 'matmul.c', 'normalize.c', 'panels.c',
  'pool.c', 'recurrent.c', 'strassen.c', 'target.c', 'winograd.c',
)
