test('layers', driver_python, args: files('test_check.py'), suite: 'cli', env: driver_environment)
