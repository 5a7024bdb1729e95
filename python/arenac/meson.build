package_files = [
  '__init__.py', '_abi.py', '_api.py', '_build.py', '_cache.py', '_compiler.py', '_devices.py', '_dlpack.py',
  '_errors.py', '_library.py', '_options.py', '_plan.py', '_ports.py', '_request.py', '_session.py',
  '_source.py', '_tensors.py', '_torch.py', '_torch_training.py',
  '_trainer.py', 'backend.py', 'py.typed',
]

# With no extension module, one wheel serves every Python.
is_wheel = get_option('wheel')
package_folder = is_wheel ? import('python').find_installation().get_install_dir() / 'arenac' : ''
into_package = {'install': is_wheel, 'install_dir': package_folder, 'install_tag': 'python-runtime'}

# The package has a copy of the compiler, so that it works wherever pip puts the one for the path.
# Its modules are copied beside that, where the tests import them.
python_package = [custom_target('carried compiler', input: arenac, output: 'arenac',
                                command: ['cp', '@INPUT@', '@OUTPUT@'], kwargs: into_package)]
foreach name : package_files
  python_package += fs.copyfile(name, kwargs: into_package)
endforeach

alias_target('python-package', python_package)

# These are linked statically, so their notices come along.
foreach library : ['libjansson-dev', 'libprotobuf-c-dev']
  notice = '/usr/share/doc' / library / 'copyright'
  if is_wheel and fs.is_file(notice)
    fs.copyfile(notice, 'copyright.' + library, kwargs: into_package)
  endif
endforeach
