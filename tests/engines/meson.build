foreach name : ['choice', 'installation', 'products']
  test('engines ' + name, driver_python, args: files('test_' + name + '.py'), suite: 'cuda',
       depends: arenac, env: driver_environment, timeout: 300)
endforeach
