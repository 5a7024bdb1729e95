test('ir', executable('test_ir', 'test_basics.c', 'test_descriptors.c', 'test_extents.c',
                      'test_graph.c', 'test_liveness.c', 'test_varying.c',
                      dependencies: [ir, criterion]))
