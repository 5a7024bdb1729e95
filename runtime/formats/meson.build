formats_sources = files(
  'element.c',
  'error.c',
  'mapping.c',
  'npy.c',
  'proto.c',
  'tensor_file.c',
)
runtime_files += formats_sources + files(
  'element.h',
  'error.h',
  'mapping.h',
  'spelling.h',
  'tensor_file.h',
  'weights_format.h',
)
