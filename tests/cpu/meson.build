# The runtime's kernels are built and tried for each instruction set, with the flags that
# codegen/cpu/arch.c gives. NEON runs under qemu-user on other machines.
cpu_runtime = []
foreach name : ['activation', 'attention', 'channelwise', 'conv', 'matmul', 'normalize', 'processor',
                'product', 'recurrent', 'sliding', 'strassen', 'strip', 'threads', 'tile', 'window',
                'winograd']
  cpu_runtime += files('../../runtime/cpu' / name + '.c')
endforeach
cpu_trials = files('trial.c', 'product_trials.c', 'row_trials.c', 'window_trials.c')
cpu_libraries = [libm, dependency('threads')]
cpu_flags = ['-ffp-contract=off', '-fno-math-errno', '-fno-trapping-math']
# The unrolled kernels take minutes to compile with both -O3 and a sanitizer.
cpu_options = ['optimization=' + (get_option('b_sanitize') == 'none' ? '3' : '1'), 'debug=false']

cpu_archs = {'generic': ['-DAC_PORTABLE']}
if host_machine.cpu_family() == 'x86_64'
  cpu_archs += {'x86-64-v3': ['-march=x86-64-v3']}
  # qemu-user has no AVX-512, so only a processor that has it can try those kernels.
  if cc.get_define('__AVX512VL__', args: '-march=native') != ''
    cpu_archs += {'x86-64-v4': ['-march=x86-64-v4', '-mprefer-vector-width=512']}
  endif
elif host_machine.cpu_family() == 'aarch64'
  cpu_archs += {'aarch64': []}
endif

foreach arch, flags : cpu_archs
  kernels = static_library('cpu-' + arch, cpu_runtime, c_args: cpu_flags + flags,
                           include_directories: root_include, override_options: cpu_options)
  test('kernels-' + arch,
       executable('kernels-' + arch, cpu_trials, c_args: flags, link_with: kernels,
                  include_directories: root_include, dependencies: cpu_libraries,
                  override_options: ['optimization=1']),
       suite: 'cpu', timeout: 300)
  test('scalar-' + arch,
       executable('scalar-' + arch, 'scalar.c', c_args: cpu_flags + flags, link_with: kernels,
                  include_directories: root_include, dependencies: cpu_libraries,
                  override_options: cpu_options),
       suite: 'cpu', timeout: 300)
  if arch != 'generic'
    executable('layers-' + arch, '../bench/cpu_layers.c', c_args: flags, link_with: kernels,
               include_directories: root_include, dependencies: cpu_libraries, build_by_default: false)
  endif
endforeach

cpu_cross = find_program('aarch64-linux-gnu-gcc', required: false)
cpu_qemu = find_program('qemu-aarch64', required: false)
if host_machine.cpu_family() != 'aarch64' and cpu_cross.found() and cpu_qemu.found()
  cpu_neon = custom_target('kernels-aarch64', input: cpu_trials + cpu_runtime,
    output: 'kernels-aarch64', depend_files: runtime_files + files('trial.h'),
    command: [cpu_cross, '-std=c11', '-D_DEFAULT_SOURCE', '-O2', cpu_flags, '-static',
              '-I', meson.project_source_root(), '@INPUT@', '-o', '@OUTPUT@', '-lm', '-pthread'])
  test('kernels-aarch64', cpu_qemu, args: [cpu_neon, '25'], suite: ['cpu', 'toolchains'],
       timeout: 300)
elif host_machine.cpu_family() != 'aarch64'
  test('kernels-aarch64', files('../skip'), args: 'no aarch64 cross compiler or qemu-user',
       suite: 'cpu')
endif

cpu_tsan = []
if get_option('b_sanitize') == 'none' and cc.has_multi_link_arguments('-fsanitize=thread')
  cpu_tsan = ['-fsanitize=thread']
endif
test('threads',
     executable('threads', 'threads.c', '../../runtime/cpu/threads.c', c_args: cpu_tsan,
                link_args: cpu_tsan, include_directories: root_include, dependencies: cpu_libraries),
     suite: 'cpu', timeout: 300)

test('models', driver_python, args: files('test_models.py'), suite: 'cpu', depends: arenac,
     env: driver_environment, timeout: 600)
