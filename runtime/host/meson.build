runtime_files += files(
  'cpu.c',
  'cuda.c',
  'freestanding.c',
  'hosted.c',
  'library.c',
  'library.h',
  'weights.c',
)

cuda_host_sources = files('../cuda/device.c', '../cuda/load.c', '../cuda/state.c')
runtime_files += cuda_host_sources + files('../cuda/state.h')
