# The runtime is carried inside arenac as text, and compiled with each model for its target.
runtime_files = []
subdir('abi')
subdir('cpu')
subdir('cuda')
subdir('emulator')
subdir('exe')
subdir('formats')
subdir('host')
subdir('parallel')
