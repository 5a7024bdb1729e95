page_files = files('page.html', 'page.css', 'common.js', 'map.js', 'panels.js', 'modules.js',
                   'main.js')
report_sources += [
  files('page.c'),
  custom_target('embedded_page', input: page_files, output: 'embedded_page.c',
                command: [embed, '@OUTPUT@', 'page_files', meson.project_source_root(), '@INPUT@']),
]
