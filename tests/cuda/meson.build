if not emulator.found()
  test('cuda', files('../skip'), args: 'no CUDA toolkit with cuDNN', suite: 'cuda')
  subdir_done()
endif

cuda_python = find_program('/usr/bin/python3', 'python3')
cuda_as_cpp = generator(find_program('cp'), output: '@BASENAME@.cu.cc',
                        arguments: ['@INPUT@', '@OUTPUT@'])
cuda_trials = executable(
  'trials', 'trial.cc', 'layers.cc', 'products.cc', 'sequences.cc', '../../runtime/cuda/state.c',
  cuda_engine_sources,
  cuda_as_cpp.process(cuda_kernel_sources),
  dependencies: emulator, c_args: '-DAC_EMULATED', cpp_args: emulator_cpp_args,
  override_options: ['optimization=1', 'debug=false'], build_by_default: false)
test('cuda trials', cuda_python, args: [files('test_trials.py'), cuda_trials], suite: 'cuda',
     timeout: 600)

foreach name : ['layers', 'long_jobs', 'models', 'nvcc']
  test('cuda ' + name, cuda_python, args: files('test_' + name + '.py'),
       suite: name == 'nvcc' ? ['cuda', 'toolchains'] : 'cuda',
       depends: arenac, timeout: 900,
       env: {'ARENAC': arenac.full_path(), 'PYTHONPATH': meson.project_source_root() / 'tests'})
endforeach
