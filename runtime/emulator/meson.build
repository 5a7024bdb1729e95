fs = import('fs')
emulator_sources = files(
  'blas.c', 'blas_light.c', 'copy.c', 'descriptor.c', 'device.c', 'execute.c', 'fiber.c',
  'footprint.c', 'grid.c', 'integer_product.c', 'launch.c',
  'memory.c', 'operation.c', 'product.c', 'queue.c', 'shared.c', 'stream.c', 'symbol.c',
  'tensor.c', 'trap.c',
)
runtime_files += emulator_sources + files(
  'descriptor.h', 'device.h', 'emulator.h', 'fiber.h', 'footprint.h', 'grid.h',
  'hooks.h', 'integer_product.h', 'memory.h',
  'operation.h', 'product.h', 'queue.h', 'shared.h', 'stream.h', 'symbol.h', 'tensor.h', 'trap.h',
)

# For the tests: a target with `emulator` and `emulator_cpp_args` runs its C++ sources as CUDA.
# With no toolkit, `emulator` is not found.
emulator = dependency('', required: false)
emulator_nvcc = find_program('nvcc', '/usr/local/cuda/bin/nvcc', required: false)
if not emulator_nvcc.found() or not add_languages('cpp', native: false, required: false)
  subdir_done()
endif
cuda_headers = declare_dependency(
  compile_args: '-isystem' + fs.parent(fs.parent(emulator_nvcc.full_path())) / 'include')
if not cc.has_header('cudnn.h', dependencies: cuda_headers)
  subdir_done()
endif

foreach name : ['activation', 'matmul', 'one_row', 'product', 'strip', 'threads', 'tile']
  emulator_sources += files('../cpu' / name + '.c')
endforeach
emulator = declare_dependency(
  link_with: static_library('emulator', emulator_sources, include_directories: root_include,
                            dependencies: cuda_headers, build_by_default: false, pic: false),
  include_directories: root_include,
  dependencies: [cuda_headers, libm, dependency('threads'), cc.find_library('dl', required: false)],
)
# GCC's null check of a thread-local address, such as shared memory's, reads flags that the linker's
# rewriting of the access no longer sets. A null pointer faults anyway.
emulator_cpp_args = ['-std=c++17', '-fno-strict-aliasing', '-fsanitize=alignment', '-fno-sanitize=null',
                     '-Wno-missing-field-initializers',
                     '-include' + meson.current_source_dir() / 'emulator.h']
