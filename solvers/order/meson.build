solvers_sources += files('heuristics.c', 'order.c', 'schedule.c', 'reorder.c')
