test('importer', executable('test-import', 'test_import.c', dependencies: [frontend, criterion]),
     suite: 'importer')

evaluate_cases = executable('evaluate-cases', 'evaluate_cases.c', dependencies: frontend)
foreach topic : ['files', 'shapes', 'sizes', 'random_sizes', 'control', 'varying_control',
                 'random_control', 'nibbles']
  test(topic, driver_python, args: ['-B', files('test_@0@.py'.format(topic))], suite: 'importer',
       env: driver_environment + {'EVALUATE_CASES': evaluate_cases.full_path()},
       depends: [arenac, evaluate_cases], timeout: 300)
endforeach

if get_option('fuzzers')
  executable('fuzz-import', 'fuzz_import.c', 'fuzz_mutate.c', onnx_messages[1],
             dependencies: frontend, link_args: '-fsanitize=fuzzer')
endif
