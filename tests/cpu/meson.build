# The runtime's kernels are built for every instruction set, with the flags that codegen/cpu/arch.c
# gives, and tried on each that this machine can run. For any other set, the test is that it builds.
cpu_trials = files('trial.c', 'product_trials.c', 'row_trials.c', 'window_trials.c')
cpu_trials += files('attention_trials.c', 'window_gradient_trials.c')
cpu_libraries = [libm, dependency('threads')]
cpu_flags = ['-ffp-contract=off', '-fno-math-errno', '-fno-trapping-math']
# The unrolled kernels take minutes to compile with both -O3 and a sanitizer.
cpu_options = ['optimization=' + (get_option('b_sanitize') == 'none' ? '3' : '1'), 'debug=false']

cpu_archs = {
  'generic': {'family': host_machine.cpu_family(), 'flags': ['-DAC_PORTABLE']},
  'x86-64-v3': {'family': 'x86_64', 'flags': ['-march=x86-64-v3']},
  'x86-64-v4': {'family': 'x86_64', 'flags': ['-march=x86-64-v4', '-mprefer-vector-width=512']},
  'aarch64': {'family': 'aarch64', 'flags': ['-march=armv8-a']},
}
cpu_probe = '''#include "runtime/cpu/processor.c"
               int main(void) { return ac_missing_instructions() != NULL; }'''
cpu_file_test = find_program('test')

# The sets of this machine's family.
foreach arch, set : cpu_archs
  if set['family'] != host_machine.cpu_family()
    continue
  endif
  flags = set['flags']
  kernels = static_library('cpu-' + arch, cpu_runtime, c_args: cpu_flags + flags,
                           include_directories: root_include, override_options: cpu_options)
  trials = executable('kernels-' + arch, cpu_trials, c_args: flags, link_with: kernels,
                      include_directories: root_include, dependencies: cpu_libraries,
                      override_options: ['optimization=1'])
  scalar = executable('scalar-' + arch, 'scalar.c', c_args: cpu_flags + flags, link_with: kernels,
                      include_directories: root_include, dependencies: cpu_libraries,
                      override_options: cpu_options)
  probe = cc.run(cpu_probe, args: flags, include_directories: root_include, name: arch)
  if probe.compiled() and probe.returncode() == 0
    test('kernels-' + arch, trials, suite: 'cpu', timeout: 300)
    test('scalar-' + arch, scalar, suite: 'cpu', timeout: 300)
  else
    test('builds-' + arch, cpu_file_test, args: ['-x', trials], depends: scalar, suite: 'cpu')
  endif
  if arch != 'generic'
    executable('layers-' + arch, '../bench/cpu_layers.c', c_args: flags, link_with: kernels,
               include_directories: root_include, dependencies: cpu_libraries, build_by_default: false)
  endif
endforeach

# The other family's, by a cross compiler. NEON runs under qemu-user, which has no AVX-512.
cpu_warnings = ['-Wall', '-Wextra', '-Wshadow', '-Wvla', '-Wno-missing-field-initializers']
cpu_warnings += get_option('werror') ? ['-Werror'] : []
foreach arch, set : cpu_archs
  if set['family'] == host_machine.cpu_family()
    continue
  endif
  cross = find_program(set['family'] + '-linux-gnu-gcc', required: false)
  if not cross.found()
    test('builds-' + arch, files('../skip'), args: 'no cross compiler for ' + arch, suite: 'cpu')
    continue
  endif
  trials = custom_target('kernels-' + arch, input: cpu_trials + cpu_runtime,
    output: 'kernels-' + arch, depend_files: runtime_files + files('trial.h', 'window_trial.h'),
    command: [cross, '-std=c11', '-D_DEFAULT_SOURCE', '-O3', cpu_warnings, cpu_flags, set['flags'],
              '-static', '-I', meson.project_source_root(), '@INPUT@', '-o', '@OUTPUT@', '-lm',
              '-pthread'])
  qemu = find_program('qemu-' + set['family'], required: false)
  if arch != 'aarch64'
    test('builds-' + arch, cpu_file_test, args: ['-x', trials], suite: ['cpu', 'toolchains'])
  elif qemu.found()
    test('kernels-' + arch, qemu, args: [trials, '25'], suite: ['cpu', 'toolchains'], timeout: 300)
  else
    test('kernels-' + arch, files('../skip'), args: 'no qemu-user', depends: trials, suite: 'cpu')
  endif
endforeach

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
cpu_environment = driver_environment + {'EVALUATE_CASES': evaluate_cases.full_path()}
test('ranges', driver_python, args: [files('test_ranges.py'), 'Quick'], suite: 'cpu',
     depends: [arenac, evaluate_cases], env: cpu_environment, timeout: 300)
test('ranges-thorough', driver_python, args: [files('test_ranges.py'), 'Thorough'],
     suite: ['cpu', 'slow'], depends: [arenac, evaluate_cases], env: cpu_environment, timeout: 900)
