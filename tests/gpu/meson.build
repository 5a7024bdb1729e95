if emulator.found()
  test('gpu-check', find_program('/usr/bin/python3', 'python3'), suite: 'emulator', timeout: 600,
       args: files('test_check.py'), env: {'ARENAC': arenac.full_path()}, depends: arenac)
else
  test('gpu-check', files('../skip'), args: 'no CUDA toolkit with cuDNN', suite: 'emulator')
endif
