passes_sources += files('board.c', 'core.c', 'first_fit.c', 'job.c', 'model.c', 'pack.c', 'pairs.c',
                        'rolling.c', 'search.c', 'skyline.c')
