formats_sources = files(
  'element.c',
  'error.c',
  'mapping.c',
  'npy.c',
  'proto.c',
  'protobuf.c',
  'tensor_file.c',
)
runtime_files += formats_sources + files(
  'element.h',
  'error.h',
  'mapping.h',
  'protobuf.h',
  'spelling.h',
  'tensor_file.h',
  'weights_format.h',
)

# The compiler reads the same files and elements as the programs that it makes.
formats = declare_dependency(
  link_with: static_library('formats', formats_sources, include_directories: root_include),
  include_directories: root_include, dependencies: libm)
