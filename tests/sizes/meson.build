sizes_environment = driver_environment + {'EVALUATE_CASES': evaluate_cases.full_path()}
test('random', driver_python, args: [files('test_random.py'), 'Quick'], suite: 'sizes',
     depends: [arenac, evaluate_cases], env: sizes_environment, timeout: 300)
test('random-thorough', driver_python, args: [files('test_random.py'), 'Thorough'],
     suite: ['sizes', 'slow'], depends: [arenac, evaluate_cases], env: sizes_environment,
     timeout: 1800)
test('reports', driver_python, args: files('test_reports.py'), suite: 'sizes', depends: arenac,
     env: driver_environment, timeout: 300)
test('released-limits', driver_python, args: files('test_released_limits.py'), suite: ['sizes', 'plan'],
     depends: arenac, env: driver_environment, timeout: 300)
