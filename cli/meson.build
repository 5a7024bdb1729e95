cli_sources = files(
  'command_compile.c',
  'command_export.c',
  'command_line.c',
  'command_plan.c',
  'command_run.c',
  'command_tune.c',
  'option_table.c',
  'output.c',
  'pack_command.c',
  'progress.c',
  'signals.c',
)

cli_library = static_library('cli', cli_sources, dependencies: [driver, report])
cli = declare_dependency(link_with: cli_library, dependencies: [driver, report])
cli_main = files('main.c')
