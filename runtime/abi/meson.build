runtime_files += files(
  'activation.h',
  'element_type.h',
  'load.h',
  'model.h',
  'nest.h',
  'run.h',
  'scalar.h',
  'types.h',
)
