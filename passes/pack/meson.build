passes_sources += files('first_fit.c', 'job.c', 'model.c', 'pack.c', 'pairs.c', 'skyline.c')
