python_environment = driver_environment + {
  'PYTHONPATH': ':'.join([meson.project_build_root() / 'python', driver_environment['PYTHONPATH'],
                          meson.project_source_root() / 'tests/exe',
                          meson.project_source_root() / 'tests/operators']),
}
python_tests = {
  'session': ['test_session.py'],
  'state': ['test_state.py'],
  'builds': ['test_builds.py'],
  'plan': ['test_plan.py'],
  'manual': ['test_manual.py'],
  'backend': ['test_backend.py'],
  'onnx-runner': ['onnx_runner.py', '--every', '40'],
  'onnx-runner-all': ['onnx_runner.py'],
}
if emulator.found()
  python_tests += {'cuda': ['test_cuda.py']}
endif
foreach name, words : python_tests
  test(name, find_program('run.sh'), args: words, workdir: meson.current_source_dir(),
       suite: name == 'onnx-runner-all' ? ['python', 'slow'] : 'python', depends: python_package,
       env: python_environment, timeout: 1800)
endforeach
