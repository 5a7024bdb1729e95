exe_reader_sources = files('element.c', 'error.c', 'mapping.c', 'npy.c', 'proto.c', 'tensor_file.c')
exe_sources = exe_reader_sources + files(
  'audit.c', 'chrome_trace.c', 'cpu_allocations.c', 'cpu_device.c', 'cpu_load.c', 'dump.c',
  'inputs.c', 'lifetimes.c', 'main.c', 'options.c', 'outputs.c', 'report.c', 'session.c', 'timing.c',
  'watch.c', 'weights.c',
)
runtime_files += exe_sources + files(
  'audit.h', 'device.h', 'dump.h', 'element.h', 'error.h', 'lifetimes.h', 'mapping.h', 'model.h',
  'options.h', 'report.h', 'sanitizer.h', 'session.h', 'spelling.h', 'tensor_file.h', 'timing.h',
  'watch.h', 'weights_format.h', 'cpu_load.h', 'chrome_trace.h',
)
