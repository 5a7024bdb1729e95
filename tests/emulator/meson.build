if not emulator.found()
  test('emulator', files('../skip'), args: 'no CUDA toolkit with cuDNN', suite: 'emulator')
  subdir_done()
endif

emulator_scenarios = executable(
  'scenarios', 'scenario.cc', 'kernels.cc', 'streams.cc', 'convolutions.cc', 'products.cc',
  dependencies: emulator, cpp_args: emulator_cpp_args, override_options: 'optimization=1',
  build_by_default: false)
test('emulator', find_program('/usr/bin/python3', 'python3'), suite: 'emulator', timeout: 300,
     args: [files('test_emulator.py'), emulator_scenarios])
