codegen_sources += files('arch.c', 'target.c')
