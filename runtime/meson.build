# The runtime is carried inside arenac as text, and compiled with each model for its target.
runtime_files = files('load.h', 'nest.h', 'run.h', 'scalar.h')
subdir('cpu')
subdir('cuda')
subdir('emulator')
subdir('exe')
subdir('library')
