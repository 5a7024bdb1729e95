frontend_sources += files('arguments.c', 'compose.c')

# A folder for each domain, which frontend/domain.c lists.
subdir('ml')
subdir('onnx')
