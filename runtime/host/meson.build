# A hosted build for the CPU.
host_sources = files(
  'arguments.c',
  'context.c',
  'cpu.c',
  'cpu_read_ahead.c',
  'failure.c',
  'hosted.c',
  'lifetimes.c',
  'trace.c',
  'weights.c',
)
cuda_host_sources = files('../cuda/load.c', '../cuda/state.c')
runtime_files += host_sources + cuda_host_sources + files(
  '../cuda/state.h',
  'cpu_read_ahead.h',
  'cuda.c',
  'cuda.h',
  'cuda_claim.cu',
  'cuda_claim.h',
  'cuda_graphs.c',
  'freestanding.c',
  'host.h',
  'lifetimes.h',
  'sanitizer.h',
  'trace.h',
)
