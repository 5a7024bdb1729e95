cuda_engine_sources = files('cublas.c', 'cudnn.c', 'cudnn_graph.c')
runtime_files += cuda_engine_sources + files('cudnn_graph.h')
