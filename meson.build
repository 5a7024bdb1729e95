project('arenac', 'c', version: '0.1.0', meson_version: '>= 1.0',
        default_options: ['c_std=c11', 'warning_level=2', 'buildtype=debugoptimized'])

cc = meson.get_compiler('c')
add_project_arguments('-D_XOPEN_SOURCE=700', '-D_DEFAULT_SOURCE', '-Wshadow', '-Wvla',
                      '-Wstrict-prototypes', '-Wmissing-prototypes',
                      '-Wno-missing-field-initializers', language: 'c')
fs = import('fs')
root_include = include_directories('.')
libm = cc.find_library('m', required: false)

# Static, so that a built arenac can be carried to a machine that lacks them.
kit = get_option('kit')
if kit == ''
  jansson = dependency('jansson', static: true, required: false)
  protobuf_c = dependency('libprotobuf-c', static: true, required: false)
  protoc_c = find_program('protoc-c', required: false)
  has_schema = fs.is_file(get_option('onnx_proto'))
  if not (jansson.found() and protobuf_c.found() and protoc_c.found() and has_schema)
    error('building arenac needs Jansson, protobuf-c and ONNX\'s schema. On Debian or Ubuntu: ' +
          'apt install pkgconf libjansson-dev libprotobuf-c-dev protobuf-c-compiler libonnx-dev')
  endif
else
  kit_headers = ['-isystem', kit / 'include']
  jansson = declare_dependency(compile_args: kit_headers, link_args: kit / 'libjansson.a')
  protobuf_c = declare_dependency(compile_args: kit_headers, link_args: kit / 'libprotobuf-c.a')
endif

subdir('base')
subdir('runtime')
subdir('solvers')
subdir('ir')
subdir('frontend')
subdir('passes')
subdir('codegen')
subdir('driver')
subdir('report')
subdir('cli')

# Declared here so that it is built as build/arenac.
arenac = executable('arenac', cli_main, dependencies: cli, install: true,
                    c_args: '-DARENAC_VERSION="@0@"'.format(meson.project_version()))

subdir('python/arenac')
if not get_option('wheel')
  subdir('packaging')
endif
subdir('tests')
