runtime_files += files(
  'attention.cu', 'conv.cu', 'cublas.c', 'cudnn.c', 'cudnn_graph.c', 'cudnn_graph.h', 'device.c',
  'element.cuh', 'launch.cuh', 'matmul.cu', 'recurrent.cu', 'rows.cu', 'state.c', 'state.h',
  'steps.h', 'tile.cuh', 'tuning.h', 'window.cu',
)
