foreach name : ['choice', 'installation', 'products']
  test('engines ' + name, driver_python, args: files('test_' + name + '.py'), suite: 'cuda',
       depends: arenac, env: driver_environment, timeout: 300)
endforeach

if emulator.found()
  engine_cache_tests = executable(
    'test_cache', 'test_cache.c', cuda_choice_sources, '../../runtime/cuda/state.c',
    c_args: '-DAC_EMULATED', dependencies: [emulator, criterion], build_by_default: false)
  test('engines cache', engine_cache_tests, suite: 'cuda')
endif
