ir_sources += files('arithmetic.c', 'bounds.c', 'ceiling.c', 'corners.c', 'formula.c',
                    'polynomial.c', 'spell.c', 'symbols.c')
