runtime_files += files(
  'cpu.c',
  'cuda.c',
  'freestanding.c',
  'hosted.c',
  'library.c',
  'library.h',
  'weights.c',
)
