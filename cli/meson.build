cli_sources = files(
  'build.c', 'cache.c', 'command_compile.c', 'command_plan.c', 'command_run.c', 'csv.c',
  'csv_buffers.c', 'csv_plan.c', 'explain.c', 'files.c',
  'interface.c', 'interface_options.c', 'option_table.c', 'options.c',
  'pack_command.c', 'plan_report.c', 'planning.c', 'process.c', 'recipe.c', 'recipe_meson.c', 'toolchain.c',
  'verify.c', 'words.c',
)

embed = executable('embed', 'embed.c', native: true, c_args: '-D_DEFAULT_SOURCE')
embedded_runtime = custom_target('embedded_runtime', input: runtime_files, output: 'embedded.c',
                                 command: [embed, '@OUTPUT@', 'embedded_files',
                                           meson.project_source_root(), '@INPUT@'])
cli_sources += files('alternatives.c', 'command_tune.c', 'contest.c', 'tuning_file.c')
subdir('page')

cli_library = static_library('cli', cli_sources, embedded_runtime,
                             dependencies: [frontend, passes, codegen])
cli = declare_dependency(link_with: cli_library, dependencies: [frontend, passes, codegen])
cli_main = files('main.c')
