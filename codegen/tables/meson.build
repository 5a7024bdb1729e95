codegen_sources += files('indices.c', 'tables.c', 'weights.c')
