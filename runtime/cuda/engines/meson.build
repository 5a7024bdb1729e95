cuda_engine_sources = files('choose.c', 'cublas.c', 'cudnn.c', 'cudnn_graph.c', 'rehearsal.c')
runtime_files += cuda_engine_sources + files('cards.h', 'cudnn_graph.h', 'engine.h', 'rehearsal.h')
