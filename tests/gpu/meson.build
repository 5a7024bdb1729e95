if emulator.found()
  foreach name, tests : {'gpu-check': 'Quick', 'gpu-check-thorough': 'Thorough'}
    test(name, find_program('/usr/bin/python3', 'python3'), args: [files('test_check.py'), tests],
         suite: tests == 'Quick' ? ['emulator'] : ['emulator', 'slow'], timeout: 600,
         env: {'ARENAC': arenac.full_path()}, depends: arenac)
  endforeach
else
  test('gpu-check', files('../skip'), args: 'no CUDA toolkit with cuDNN', suite: 'emulator')
endif
