cuda_kernel_sources = files(
  'attend_back.cu', 'attention.cu', 'attention_mma.cu', 'attention_narrow.cu', 'channel_sums.cu',
  'conv.cu', 'load_rows.cu', 'matmul.cu', 'norm_gradient.cu', 'recurrent.cu',
  'recurrent_resident.cu', 'rows.cu', 'spread.cu', 'unwind.cu', 'weight_gradient.cu', 'window.cu',
)
cuda_kernel_sources += files(
  'narrow_codes.cu', 'narrow_cublas.cu', 'narrow_depthwise.cu', 'narrow_floats.cu',
  'narrow_thin.cu',
)
runtime_files += files(
  'narrow.cuh', 'narrow_epilogue.cuh', 'narrow_factors.cuh', 'narrow_steps.h', 'narrow_tile.cuh',
  'attention_few.cuh', 'attention_floats.cuh', 'late.cuh', 'late.h', 'phases.cuh', 'slab.cuh',
  'taps.cuh',
)
runtime_files += cuda_kernel_sources + files(
  'attention.cuh', 'attention_tiles.cuh', 'channels.cuh', 'cooperation.cuh', 'element.cuh',
  'gradient_steps.h', 'launch.cuh', 'mma.cuh', 'recurrent.cuh', 'rows.cuh', 'sharing.h',
  'sort.cuh', 'steps.h', 'teams.cuh', 'tile.cuh', 'tuning.h',
)
subdir('engines')
