foreach name : ['precision']
  test(name, driver_python, args: files('test_' + name + '.py'), suite: 'numerics', depends: arenac,
       env: driver_environment, timeout: 300)
endforeach
