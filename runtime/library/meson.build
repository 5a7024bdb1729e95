runtime_files += files(
  'cpu.c', 'cuda.c', 'freestanding.c', 'functions.h.in', 'hosted.c', 'library.c', 'library.h',
  'types.h', 'weights.c',
)
