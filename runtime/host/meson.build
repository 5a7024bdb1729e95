# A hosted build for the CPU.
host_sources = files(
  'arguments.c',
  'claims.c',
  'context.c',
  'cpu.c',
  'cpu_read_ahead.c',
  'failure.c',
  'hosted.c',
  'lifetimes.c',
  'process.c',
  'sizes.c',
  'trace.c',
  'weights.c',
)
cuda_host_sources = files('../cuda/load.c', '../cuda/state.c')
runtime_files += host_sources + cuda_host_sources + files(
  '../cuda/state.h',
  'claims.h',
  'cpu_read_ahead.h',
  'cuda.c',
  'cuda.h',
  'cuda_graphs.c',
  'cuda_turns.c',
  'cuda_turns.h',
  'freestanding.c',
  'host.h',
  'lifetimes.h',
  'process.h',
  'sanitizer.h',
  'trace.h',
)
