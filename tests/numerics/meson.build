foreach name : ['precision', 'samples']
  test(name, driver_python, args: files('test_' + name + '.py'), suite: 'numerics', depends: arenac,
       env: driver_environment, timeout: 300)
endforeach
test('samples-thorough', driver_python, args: [files('test_samples.py'), 'Poison'],
     suite: ['numerics', 'slow'], depends: arenac, env: driver_environment + {'THOROUGH': '1'},
     timeout: 1200)
