solvers_sources += files('measure.c', 'repeats.c', 'simulate.c')
