ir_sources += files('arithmetic.c', 'bounds.c', 'formula.c', 'polynomial.c', 'spell.c', 'symbols.c')
