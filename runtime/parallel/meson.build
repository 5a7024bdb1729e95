# For a model that is compiled with --parallel.
runtime_files += files('cpu.c', 'cuda.c', 'emulated_nccl.c', 'group.c', 'group.h', 'job.c')
