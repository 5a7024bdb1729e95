driver_sources = files(
  'alternatives.c',
  'artefact.c',
  'budget.c',
  'build.c',
  'cache.c',
  'comparison.c',
  'doubt.c',
  'driver.c',
  'growth.c',
  'measure.c',
  'options.c',
  'package.c',
  'planning.c',
  'probes.c',
  'recipe.c',
  'recipe_meson.c',
  'record.c',
  'recorded_states.c',
  'reference.c',
  'toolchain.c',
  'tuner.c',
  'tuning_file.c',
  'verify.c',
  'weight_loss.c',
  'write_back.c',
)
driver_sources += custom_target('embedded_runtime', input: runtime_files, output: 'embedded.c',
                                command: [embed, '@OUTPUT@', 'embedded_files',
                                          meson.project_source_root(), '@INPUT@'])

driver_library = static_library('driver', driver_sources, dependencies: [frontend, passes, codegen, jansson])
driver = declare_dependency(link_with: driver_library, dependencies: [frontend, passes, codegen, jansson])
