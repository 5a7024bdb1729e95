library_environment = driver_environment + {
  'PYTHONPATH': ':'.join([driver_environment['PYTHONPATH'], meson.project_source_root() / 'examples',
                          meson.project_source_root() / 'tests/exe']),
}
if not emulator.found()
  test('cuda', files('../skip'), args: 'no CUDA toolkit with cuDNN', suite: 'library')
endif
cross_built = ['freestanding', 'keywords']
foreach name : ['library', 'memory', 'sizes', 'training'] + cross_built + (emulator.found() ? ['cuda'] : [])
  test(name, driver_python,
       args: [files('test_@0@.py'.format(name)), name == 'freestanding' ? 'Freestanding' : []],
       suite: name in cross_built ? ['library', 'toolchains'] : 'library',
       depends: arenac, env: library_environment, timeout: 300)
endforeach
test('freestanding-state', driver_python, args: [files('test_freestanding.py'), 'WithAState'],
     suite: ['library', 'toolchains', 'slow'], depends: arenac, env: library_environment, timeout: 300)
test('state', driver_python, args: [files('test_state.py'), 'OnTheCpu'], suite: 'library',
     depends: arenac, env: library_environment, timeout: 300)
if emulator.found()
  test('cuda-state', driver_python, args: [files('test_state.py'), 'Emulated'],
       suite: ['library', 'slow'], depends: arenac, env: library_environment, timeout: 300)
  test('cuda-sizes', driver_python, args: files('test_cuda_sizes.py'), suite: ['library', 'slow'],
       depends: arenac, env: library_environment, timeout: 300)
endif
package_cases = {'packages': 'OnTheCpu'}
if emulator.found()
  package_cases += {'cuda-packages': 'OnCuda', 'source-packages': 'FromSource'}
endif
foreach name, case : package_cases
  test(name, driver_python, args: [files('test_packages.py'), case], depends: arenac,
       suite: name == 'packages' ? 'library' : ['library', 'slow'], env: library_environment,
       timeout: 900)
endforeach
