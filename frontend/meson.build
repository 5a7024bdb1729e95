message_files = ['onnx.pb-c.c', 'onnx.pb-c.h']
if kit == ''
  # Copied under a fixed name, because the generated files are named after their source.
  schema = configure_file(input: get_option('onnx_proto'), output: 'onnx.proto', copy: true)
  onnx_messages = custom_target('onnx.pb-c', input: schema, output: message_files,
                                command: [protoc_c, '--proto_path=@OUTDIR@',
                                          '--c_out=@OUTDIR@', '@INPUT@'])
else
  onnx_messages = custom_target('onnx.pb-c', input: [kit / message_files[0], kit / message_files[1]],
                                output: message_files, command: ['cp', '@INPUT@', '@OUTDIR@'])
endif

frontend_sources = files(
  'attributes.c', 'body.c', 'call.c', 'carry.c', 'domain.c', 'export.c',
  'external.c', 'file.c', 'flags.c', 'import.c',
  'inputs.c', 'iterate.c', 'modules.c', 'onnx_value.c', 'pin.c', 'scope.c', 'states.c', 'tensors.c',
  'trainable.c', 'trips.c', 'unsupported.c', 'wire.c',
)
subdir('ops')
subdir('sizes')

frontend_library = static_library('frontend', frontend_sources, onnx_messages,
                                  dependencies: [ir, protobuf_c])
frontend = declare_dependency(link_with: frontend_library, dependencies: [ir, protobuf_c])
