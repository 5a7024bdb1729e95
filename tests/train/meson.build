train_environment = driver_environment + {
  'PYTHONPATH': library_environment['PYTHONPATH'] + ':' + meson.project_source_root() / 'tests/library',
  'HAS_EMULATOR': emulator.found() ? '1' : '',
}
test('options', driver_python, args: files('test_options.py'), suite: 'train', depends: arenac,
     env: train_environment, timeout: 300)
test('steps', driver_python, args: [files('test_steps.py'), 'Quick'], suite: 'train',
     depends: arenac, env: train_environment, timeout: 300)
test('steps-thorough', driver_python, args: [files('test_steps.py'), 'Thorough'],
     suite: ['train', 'slow'], depends: arenac, env: train_environment, timeout: 900)
test('layers', driver_python, args: [files('test_layers.py'), 'Quick'], suite: 'train',
     depends: arenac, env: train_environment, timeout: 300)
test('layers-thorough', driver_python, args: [files('test_layers.py'), 'Thorough'],
     suite: ['train', 'slow'], depends: arenac, env: train_environment, timeout: 900)
test('export', driver_python, args: files('test_export.py'), suite: 'train', depends: arenac,
     env: train_environment, timeout: 300)
test('images', driver_python, args: [files('test_images.py'), 'Quick'], suite: 'train',
     depends: arenac, env: train_environment, timeout: 300)
test('images-thorough', driver_python, args: [files('test_images.py'), 'Thorough'],
     suite: ['train', 'slow'], depends: arenac, env: train_environment, timeout: 900)
