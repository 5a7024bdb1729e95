test('duels', executable('test-duels', 'test_duels.c', dependencies: [criterion, driver]), suite: 'driver')
