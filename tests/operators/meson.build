operators_environment = driver_environment + {'EVALUATE_CASES': evaluate_cases.full_path()}
foreach name, arguments : {
  'conformance': [files('conformance.py'), '--compile', 'sample'],
  'conformance-rest': [files('conformance.py'), '--compile', 'rest'],
  'semantics': files('test_semantics.py'),
  'building': files('test_building.py'),
  'decoders': [files('test_decoders.py'), 'Quick'],
  'decoders-rest': [files('test_decoders.py'), 'Thorough'],
  'microsoft': [files('test_microsoft.py'), 'Quick'],
  'microsoft-rest': [files('test_microsoft.py'), 'Thorough'],
  'ml': files('test_ml.py'),
  'ranges': [files('test_ranges.py'), 'Quick'],
  'ranges-rest': [files('test_ranges.py'), 'Thorough'],
  'withdrawn': files('test_withdrawn.py'),
}
  quick_suites = name == 'conformance' ? ['operators', 'cases'] : ['operators']
  test(name, driver_python, args: ['-B', arguments], env: operators_environment,
       depends: [arenac, evaluate_cases], timeout: 900,
       suite: name.endswith('-rest') ? 'slow' : quick_suites)
endforeach
