cuda_kernel_sources = files('attention.cu', 'attention_few.cu', 'attention_mma.cu',
                            'channel_sums.cu', 'conv.cu', 'load_rows.cu', 'matmul.cu',
                            'recurrent.cu', 'recurrent_resident.cu', 'rows.cu', 'spread.cu',
                            'weight_gradient.cu', 'window.cu')
runtime_files += cuda_kernel_sources + files(
  'attention.cuh', 'channels.cuh', 'element.cuh', 'gradient_steps.h', 'launch.cuh', 'mma.cuh',
  'recurrent.cuh', 'sharing.h', 'sort.cuh', 'steps.h', 'teams.cuh', 'tile.cuh', 'tuning.h',
)
subdir('engines')
