cuda_kernel_sources = files('attention.cu', 'attention_few.cu', 'attention_mma.cu', 'conv.cu',
                            'load_rows.cu', 'matmul.cu', 'recurrent.cu', 'recurrent_resident.cu',
                            'rows.cu', 'window.cu')
runtime_files += cuda_kernel_sources + files(
  'attention.cuh', 'element.cuh', 'launch.cuh', 'mma.cuh', 'recurrent.cuh', 'sharing.h',
  'sort.cuh', 'steps.h', 'teams.cuh', 'tile.cuh', 'tuning.h',
)
subdir('engines')
