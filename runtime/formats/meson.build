formats_sources = files(
  'element.c',
  'error.c',
  'json_reader.c',
  'json_writer.c',
  'mapping.c',
  'npy.c',
  'proto.c',
  'protobuf.c',
  'replacement.c',
  'safetensors.c',
  'safetensors_open.c',
  'safetensors_write.c',
  'tensor_file.c',
)
runtime_files += formats_sources + files(
  'element.h',
  'error.h',
  'json.h',
  'mapping.h',
  'protobuf.h',
  'replacement.h',
  'safetensors.h',
  'spelling.h',
  'tensor_file.h',
  'weights_format.h',
)

# The compiler reads the same files and elements as the programs that it makes.
formats = declare_dependency(
  link_with: static_library('formats', formats_sources, include_directories: root_include),
  include_directories: root_include, dependencies: libm)
