runtime_files += files(
  'activation.h',
  'functions.h.in',
  'load.h',
  'model.h',
  'nest.h',
  'run.h',
  'scalar.h',
  'types.h',
)
