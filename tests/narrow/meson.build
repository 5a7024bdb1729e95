narrow_environment = driver_environment + {
  'PYTHONPATH': ':'.join([driver_environment['PYTHONPATH'], meson.project_source_root() / 'examples',
                          meson.project_source_root() / 'tests/train']),
}
foreach name : ['cache', 'layers', 'networks', 'weights']
  file = files('test_@0@.py'.format(name))
  test(name, driver_python, args: [file, 'Quick'], suite: 'narrow', depends: arenac,
       env: narrow_environment, timeout: 300)
  test(name + '-thorough', driver_python, args: [file, 'Thorough'], suite: ['narrow', 'slow'],
       depends: arenac, env: narrow_environment, timeout: 1800)
endforeach
foreach name : ['explanations', 'held_once']
  test(name, driver_python, args: files('test_@0@.py'.format(name)), suite: 'narrow',
       depends: arenac, env: narrow_environment, timeout: 300)
endforeach
