cuda_choice_sources = files('cache.c', 'choose.c', 'rehearsal.c')
cuda_engine_sources = cuda_choice_sources + files('cublas.c', 'cudnn.c', 'cudnn_graph.c')
runtime_files += cuda_engine_sources + files('cache.h', 'cards.h', 'cudnn_graph.h', 'engine.h',
                                             'rehearsal.h')
