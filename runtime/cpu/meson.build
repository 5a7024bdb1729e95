runtime_files += files('processor.c', 'processor.h', 'threads.c', 'threads.h')
