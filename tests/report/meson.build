# test_page.py needs a browser, so `./dev page` runs it.
test('report', driver_python, args: files('test_report.py'), suite: 'report', depends: arenac,
     env: driver_environment, timeout: 300)
