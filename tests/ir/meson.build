test('ir', executable('test_ir', 'test_basics.c', 'test_descriptors.c', 'test_graph.c', 'test_liveness.c',
                      dependencies: [ir, criterion]))
