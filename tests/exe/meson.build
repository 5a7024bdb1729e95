test('formats', executable('test-formats', 'test_formats.c', formats_sources,
                           dependencies: [criterion, ir]))

# One of these must run with a sanitizer and one without, whatever the build's own setting.
planted = {}
foreach sanitizer : ['none', 'address']
  planted += {sanitizer: executable(
    'planted-' + sanitizer, 'planted_model.c', exe_sources, host_sources, formats_sources,
    files('../../runtime/cpu/processor.c', '../../runtime/cpu/threads.c'),
    include_directories: root_include, dependencies: [libm, dependency('threads')],
    override_options: ['b_sanitize=' + sanitizer, 'b_lundef=false', 'optimization=1'])}
endforeach

test('planted', driver_python, args: files('test_planted.py'), suite: 'exe',
     depends: [planted['none'], planted['address']],
     env: driver_environment + {'PLANTED': planted['none'].full_path(),
                                'PLANTED_UNDER_ASAN': planted['address'].full_path()})
foreach name : ['budget', 'perfetto', 'sizes', 'state', 'tensors', 'watching'] + (emulator.found() ? ['replay'] : [])
  test(name, driver_python, args: files('test_' + name + '.py'), suite: 'exe', depends: arenac,
       env: driver_environment, timeout: 300)
endforeach

test('training', driver_python, args: [files('test_training.py'), 'Checkpoints', 'Loop', 'Memory'],
     suite: 'exe', depends: arenac, env: driver_environment, timeout: 300)
if emulator.found()
  test('training-emulated', driver_python, args: [files('test_training.py'), 'Emulated'],
       suite: 'slow', depends: arenac, env: driver_environment, timeout: 300)
endif

if find_program('mpirun', required: false).found()
  test('parallel', driver_python, args: [files('test_parallel.py'), 'Agreement'], suite: 'exe',
       depends: arenac, env: driver_environment, timeout: 300)
  test('parallel-more', driver_python, args: [files('test_parallel.py'), 'Failures', 'Statistics'],
       suite: 'slow', depends: arenac, env: driver_environment, timeout: 300)
  if emulator.found() and cc.has_header('nccl.h', dependencies: cuda_headers)
    test('parallel-emulated', driver_python, args: [files('test_parallel.py'), 'OnTheEmulator'],
         suite: 'slow', depends: arenac, env: driver_environment, timeout: 300)
  endif
endif

if get_option('fuzzers')
  fuzz_flags = ['-fsanitize=fuzzer,address,undefined', '-fno-sanitize-recover=all']
  executable('fuzz-tensors', 'fuzz_tensors.c', formats_sources, include_directories: root_include,
             dependencies: libm, c_args: fuzz_flags, link_args: fuzz_flags)
endif
