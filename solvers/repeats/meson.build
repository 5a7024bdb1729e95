solvers_sources += files('measure.c', 'prune.c', 'repeats.c', 'simulate.c')
