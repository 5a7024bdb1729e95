plan_tests = executable('test_plan', 'simulate.c', 'test_random.c', 'test_sharing.c', 'test_tiling.c',
                        dependencies: [passes, codegen, criterion])
test('plan', plan_tests, timeout: 300)
