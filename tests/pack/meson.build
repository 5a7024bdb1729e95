test('pack', executable('pack_test', 'exact_test.c', 'instances.c', 'order_test.c', 'solve_test.c',
                        dependencies: [passes, criterion]), timeout: 120)
