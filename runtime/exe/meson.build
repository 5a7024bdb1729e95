runtime_files += files('device.h', 'error.c', 'error.h', 'model.h')
