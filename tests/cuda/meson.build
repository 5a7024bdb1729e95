test('cuda workspace', executable('test_workspace', 'test_workspace.c',
                                  dependencies: [codegen, criterion]), suite: 'cuda')

if not emulator.found()
  test('cuda', files('../skip'), args: 'no CUDA toolkit with cuDNN', suite: 'cuda')
  subdir_done()
endif

cuda_python = find_program('/usr/bin/python3', 'python3')
cuda_as_cpp = generator(find_program('cp'), output: '@BASENAME@.cu.cc',
                        arguments: ['@INPUT@', '@OUTPUT@'])
cuda_trials = executable(
  'trials', 'trial.cc', 'layers.cc', 'narrow.cc', 'products.cc', 'sequences.cc',
  '../../runtime/cuda/state.c', cuda_engine_sources,
  cuda_as_cpp.process(cuda_kernel_sources),
  dependencies: emulator, c_args: '-DAC_EMULATED', cpp_args: emulator_cpp_args,
  override_options: ['optimization=1', 'debug=false'], build_by_default: false)
test('cuda trials', cuda_python, args: [files('test_trials.py'), cuda_trials, 'Trials'],
     suite: ['cuda', 'slow'], timeout: 600)
test('cuda trials-thorough', cuda_python, args: [files('test_trials.py'), cuda_trials, 'Thorough'],
     suite: ['cuda', 'slow'], timeout: 600)

foreach name, arguments : {
  'cache': [files('test_cache.py'), 'Models'],
  'cache-thorough': [files('test_cache.py'), 'Thorough'],
  'layers': [files('test_layers.py')],
  'long_jobs': [files('test_long_jobs.py')],
  'models': [files('test_models.py'), 'Models', 'Device'],
  'models-thorough': [files('test_models.py'), 'Thorough'],
  'narrow': [files('test_narrow.py'), 'Models'],
  'narrow-thorough': [files('test_narrow.py'), 'Thorough'],
  'ranges': [files('test_ranges.py'), 'Models'],
  'ranges-thorough': [files('test_ranges.py'), 'Thorough'],
  'training': [files('test_training.py'), 'Models'],
  'training-thorough': [files('test_training.py'), 'Thorough'],
  'nvcc': [files('test_nvcc.py'), 'Builds'],
  'nvcc-thorough': [files('test_nvcc.py'), 'Thorough'],
}
  suites = {'models-thorough': ['slow'], 'ranges-thorough': ['slow'], 'training-thorough': ['slow'],
            'narrow-thorough': ['slow'], 'cache-thorough': ['slow'],
            'nvcc': ['toolchains'], 'nvcc-thorough': ['toolchains', 'slow']}
  test('cuda ' + name, cuda_python, args: arguments, suite: ['cuda'] + suites.get(name, []),
       depends: arenac, env: driver_environment, timeout: 900)
endforeach
