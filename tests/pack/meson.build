pack_tests = files('exact_test.c', 'instances.c', 'order_test.c', 'solve_test.c')
test('solvers', executable('pack_test', pack_tests, dependencies: [passes, criterion]),
     suite: 'pack', timeout: 120)
test('command', driver_python, args: files('test_command.py'), suite: 'pack', depends: arenac,
     env: driver_environment, timeout: 120)
