manual = executable('manual', 'manual.c', dependencies: cli)
custom_target('man page', output: 'arenac.1', command: [manual, 'man', meson.project_version()],
              capture: true, install: true, install_dir: get_option('mandir') / 'man1')
custom_target('bash completion', output: 'arenac', command: [manual, 'bash'], capture: true,
              install: true, install_dir: get_option('datadir') / 'bash-completion/completions')

documents = get_option('datadir') / 'doc/arenac'
install_data('../README.md', install_dir: documents)
install_subdir('../docs', install_dir: documents)
install_subdir('../models', install_dir: documents, exclude_directories: '__pycache__')
