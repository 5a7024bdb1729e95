codegen_sources += files(
  'arch.c', 'attention.c', 'fields.c', 'matmul.c', 'normalize.c', 'panels.c', 'recurrent.c',
  'target.c', 'window.c',
)
