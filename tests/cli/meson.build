test('parts', executable('test-parts', 'test_parts.c', dependencies: [criterion, cli]), suite: 'cli')
test('commands', driver_python, args: files('test_commands.py'), suite: 'cli', depends: arenac,
     env: driver_environment, timeout: 300)
test('manual', driver_python, args: files('test_manual.py'), suite: ['cli', 'toolchains'],
     depends: arenac, env: driver_environment, timeout: 300)
test('state', driver_python, args: files('test_state.py'), suite: 'cli', depends: arenac,
     env: driver_environment + {'PYTHONPATH': ':'.join([driver_environment['PYTHONPATH'],
                                                        meson.project_source_root() / 'tests/exe'])})
test('progress', driver_python, args: files('test_progress.py'), suite: 'cli', depends: arenac,
     env: driver_environment, timeout: 300)
