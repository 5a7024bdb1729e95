runtime_files += files(
  'attention.cu', 'attention.cuh', 'attention_mma.cu', 'conv.cu', 'cublas.c', 'cudnn.c',
  'cudnn_graph.c', 'cudnn_graph.h', 'device.c', 'element.cuh', 'launch.cuh', 'matmul.cu', 'mma.cuh',
  'recurrent.cu', 'rows.cu', 'state.c', 'state.h', 'steps.h', 'tile.cuh', 'tuning.h', 'window.cu',
)
