test('fuse', executable('test-fuse', 'model.c', 'test_attention.c', 'test_cells.c',
                        'test_composites.c', 'test_elementwise.c', 'test_explain.c',
                        'test_mutations.c', 'test_near.c', 'test_products.c',
                        'test_variants.c', 'test_verify.c', dependencies: [cli, criterion]))
