operators_python = find_program('/usr/bin/python3', 'python3')
operators_environment = {
  'ARENAC': arenac.full_path(),
  'EVALUATE_CASES': evaluate_cases.full_path(),
  'PYTHONPATH': meson.project_source_root() / 'tests',
}
foreach name, script : {'conformance': 'conformance.py', 'semantics': 'test_semantics.py',
                        'building': 'test_building.py', 'ml': 'test_ml.py',
                        'withdrawn': 'test_withdrawn.py'}
  test(name, operators_python, args: ['-B', files(script)], env: operators_environment,
       depends: [arenac, evaluate_cases], suite: 'operators', timeout: 900)
endforeach
