runtime_files += files(
  'activation.h',
  'all_reduce.h',
  'element_type.h',
  'gates.h',
  'load.h',
  'model.h',
  'narrow.h',
  'nest.h',
  'run.h',
  'scalar.h',
  'types.h',
)
