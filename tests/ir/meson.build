test('ir', executable('test_ir', 'test_basics.c', 'test_graph.c', dependencies: [ir, criterion]))
