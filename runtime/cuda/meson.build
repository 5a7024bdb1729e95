cuda_kernel_sources = files('attention.cu', 'attention_mma.cu', 'conv.cu', 'load_rows.cu',
                            'matmul.cu', 'recurrent.cu', 'rows.cu', 'window.cu')
cuda_host_sources = files('cublas.c', 'cudnn.c', 'cudnn_graph.c', 'device.c', 'load.c',
                          'state.c')
runtime_files += cuda_kernel_sources + cuda_host_sources + files(
  'attention.cuh', 'cudnn_graph.h', 'element.cuh', 'launch.cuh', 'mma.cuh', 'state.h', 'steps.h',
  'tile.cuh', 'tuning.h',
)
