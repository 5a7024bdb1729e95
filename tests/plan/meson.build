plan_tests = executable('test_plan', 'simulate.c', 'test_bands.c', 'test_parts.c', 'test_random.c',
                        'test_random_sizes.c', 'test_recompute.c', 'test_sharing.c',
                        'test_sizes.c', 'test_tiling.c', 'test_training.c',
                        'test_training_bands.c', 'test_tiling_kinds.c',
                        'test_tiling_tangles.c', 'tilings.c',
                        dependencies: [passes, codegen, criterion])
test('plan', plan_tests, suite: 'plan', timeout: 300)
test('plan-random-sizes', plan_tests, args: ['--filter', 'random_sizes/*'], suite: 'slow',
     env: {'PLAN_ROUNDS': '30'}, timeout: 900)
test('plan-ranged-tiling', plan_tests, args: ['--filter', 'ranged_tiling/*'], suite: 'slow',
     env: {'TILING_ROUNDS': '10'}, timeout: 900)
test('plan-training', plan_tests, args: ['--filter', 'training/random*'], suite: 'slow',
     env: {'TRAINING_ROUNDS': '120'}, timeout: 900)
test('plan-training-bands', plan_tests, args: ['--filter', 'training_bands/random*'], suite: 'slow',
     env: {'TRAINING_ROUNDS': '40'}, timeout: 900)
test('programs', driver_python, args: files('test_programs.py'), suite: 'plan', depends: arenac,
     env: driver_environment, timeout: 300)
test('names', driver_python, args: files('test_names.py'), suite: 'plan', depends: arenac,
     env: driver_environment)
test('kinds', driver_python, args: files('test_kinds.py'), suite: 'plan', depends: arenac,
     env: driver_environment, timeout: 300)
