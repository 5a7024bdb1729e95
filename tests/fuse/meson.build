fuse_tests = executable('test-fuse', 'model.c', 'test_attention.c', 'test_cells.c',
                        'test_composites.c', 'test_decoder.c',
                        'test_elementwise.c', 'test_explain.c',
                        'test_mutations.c', 'test_near.c', 'test_products.c',
                        'test_ranged_passes.c', 'test_sizes.c', 'test_verify.c',
                        dependencies: [cli, criterion])
test('fuse', fuse_tests, timeout: 120)
test('fuse-mutations', fuse_tests, args: ['--filter', 'mutations/*'], suite: 'slow',
     env: {'MUTATION_ROUNDS': '20'}, timeout: 900)
test('cell-variants', driver_python, args: files('test_cell_variants.py'), depends: arenac,
     env: driver_environment, timeout: 300)
