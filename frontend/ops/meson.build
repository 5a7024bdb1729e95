frontend_sources += files('arguments.c', 'compose.c', 'heads.c')

# A folder for each domain, which frontend/domain.c lists.
subdir('microsoft')
subdir('ml')
subdir('onnx')
