test('library', executable('test-driver', 'test_duels.c', 'test_library.c', 'test_limits.c',
                           dependencies: [criterion, dependency('threads'), driver]),
     env: {'DIGITS_MODEL': meson.project_source_root() / 'models/digits/model.onnx'},
     suite: 'driver', timeout: 300)
test('limits-thorough', executable('test-limits-thorough', 'test_limits.c', c_args: '-DSEEDS=20',
                                   dependencies: [criterion, driver], build_by_default: false),
     suite: ['driver', 'slow'], timeout: 1200)
test('scratch', executable('test-scratch', 'test_scratch.c', dependencies: [base, criterion],
                           link_args: '-Wl,--wrap=rename,--wrap=linkat'), suite: 'driver')
test('verify', driver_python, args: files('test_verify.py'), suite: 'driver', depends: arenac,
     env: driver_environment, timeout: 300)
verify_against = executable('verify-against', 'verify_against.c', dependencies: cli)
test('verify-narrow', driver_python, args: files('test_verify_narrow.py'), suite: 'driver',
     depends: [arenac, verify_against], timeout: 300,
     env: driver_environment + {'VERIFY_AGAINST': verify_against.full_path()})
