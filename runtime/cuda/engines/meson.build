cuda_engine_sources = files('cache.c', 'choose.c', 'cublas.c', 'cudnn.c', 'cudnn_graph.c',
                            'rehearsal.c')
runtime_files += cuda_engine_sources + files('cache.h', 'cards.h', 'cudnn_graph.h', 'engine.h',
                                             'rehearsal.h')
