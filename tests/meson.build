criterion = dependency('criterion', required: get_option('tests'))
if not criterion.found()
  subdir_done()
endif

# For the end-to-end drivers.
driver_python = find_program('/usr/bin/python3', 'python3')
driver_environment = {'ARENAC': arenac.full_path(), 'PYTHONPATH': meson.project_source_root() / 'tests'}

subdir('ir')
subdir('importer')
subdir('operators')
subdir('fuse')
subdir('gradient')
subdir('pack')
subdir('plan')
subdir('cpu')
subdir('numerics')
subdir('narrow')
subdir('cuda')
if emulator.found()
  subdir('engines')
endif
subdir('emulator')
subdir('gpu')
subdir('exe')
subdir('driver')
subdir('cli')
subdir('library')
subdir('tune')
subdir('report')
subdir('sizes')
subdir('train')
subdir('layers')
