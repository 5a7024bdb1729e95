# test_page.py needs a browser, so `./dev page` runs it.
foreach name, file : {'report': 'test_report.py', 'json': 'test_json.py', 'why': 'test_why.py',
                      'training': 'test_training.py'}
  test(name, driver_python, args: files(file), suite: 'report', depends: arenac,
       env: driver_environment, timeout: 300)
endforeach
