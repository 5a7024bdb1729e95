test('tuning', driver_python, args: files('test_tuning.py'), suite: 'tune', depends: arenac,
     env: driver_environment, timeout: 300)
test('workshop', executable('test-workshop', 'test_workshop.c', dependencies: [criterion, driver]),
     suite: 'tune')
