frontend_sources += files('bounds.c', 'dim_formula.c', 'element.c', 'formula.c', 'measure.c',
                          'ratio.c', 'room.c', 'sums.c')
