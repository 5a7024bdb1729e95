cuda_engine_sources = files('cublas.c', 'cudnn.c', 'cudnn_graph.c')
runtime_files += cuda_engine_sources + files('cards.h', 'cudnn_graph.h')
