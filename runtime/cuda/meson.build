cuda_kernel_sources = files('attention.cu', 'attention_mma.cu', 'conv.cu', 'load_rows.cu',
                            'matmul.cu', 'recurrent.cu', 'rows.cu', 'window.cu')
runtime_files += cuda_kernel_sources + files(
  'attention.cuh', 'element.cuh', 'launch.cuh', 'mma.cuh', 'steps.h', 'tile.cuh', 'tuning.h',
)
subdir('engines')
