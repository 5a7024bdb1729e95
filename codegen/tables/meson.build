codegen_sources += files('boundary.c', 'indices.c', 'sections.c', 'tables.c', 'weights.c')
