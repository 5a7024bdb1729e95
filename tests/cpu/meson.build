# The runtime's kernels are built for every instruction set, with the flags that codegen/cpu/arch.c
# gives, and tried on each that this machine can run. For any other set, the test is that it builds.
cpu_trials = files('trial.c', 'product_trials.c', 'row_trials.c', 'window_trials.c')
cpu_trials += files('window_gradient_trials.c', 'stored.c', 'integer_trials.c',
                    'narrow_weight_trials.c', 'attention_trials.c')
# Binding symbols at the start keeps the loader out of the measure of a kernel's stack.
cpu_libraries = [libm, dependency('threads'), declare_dependency(link_args: '-Wl,-z,now')]
cpu_flags = ['-ffp-contract=off', '-fno-math-errno', '-fno-trapping-math']
# The unrolled kernels take minutes to compile with both -O3 and a sanitizer.
cpu_options = ['optimization=' + (get_option('b_sanitize') == 'none' ? '3' : '1'), 'debug=false']

cpu_archs = {
  'generic': {'family': host_machine.cpu_family(), 'flags': ['-DAC_PORTABLE']},
  'x86-64-v3': {'family': 'x86_64', 'flags': ['-march=x86-64-v3']},
  'x86-64-v4': {'family': 'x86_64', 'flags': ['-march=x86-64-v4', '-mprefer-vector-width=512']},
  'aarch64': {'family': 'aarch64', 'flags': ['-march=armv8-a']},
}
# The narrow kernels are built for each set, and those that an extension changes again for it. With
# the flags of its stand-in, a processor that has just AVX-512 VNNI can run an extension's logic.
cpu_tiles = ['dot_tile.c', 'gather.c', 'integer.c', 'three_taps.c']
cpu_dots = cpu_tiles + ['depthwise.c', 'rounded.c']
cpu_extensions = {
  'x86-64-v3': {
    'vnni': {'flags': ['-mavxvnni'], 'changes': cpu_dots,
             'stand_in': ['-mno-avxvnni', '-DAC_EVEX_VNNI']},
  },
  'x86-64-v4': {
    'vnni': {'flags': ['-mavx512vnni'], 'changes': cpu_dots + ['finish.c', 'sum.c']},
    'amx': {'flags': ['-mavx512vnni', '-mamx-tile', '-mamx-int8'], 'changes': cpu_tiles,
            'extends': 'vnni', 'stand_in': ['-include', meson.current_source_dir() / 'amx_in_c.h']},
  },
  'aarch64': {'dotprod': {'flags': ['-march=armv8.2-a+dotprod'], 'changes': cpu_dots}},
}
cpu_check = files('../../runtime/cpu/processor.c')
cpu_changed = {}
foreach arch, extensions : cpu_extensions
  foreach name, extension : extensions
    sources = []
    foreach file : extension['changes']
      sources += files('../../runtime/cpu/narrow' / file)
    endforeach
    cpu_changed += {arch + '+' + name: sources}
  endforeach
endforeach

cpu_probe = '''#include "runtime/cpu/processor.c"
               int main(void) { return ac_missing_instructions() != NULL; }'''
cpu_file_test = find_program('test')
probe = cc.run(cpu_probe, args: ['-mavx512vnni'] + cpu_archs['x86-64-v4']['flags'],
               include_directories: root_include, name: 'stand-ins')
cpu_runs_stand_ins = probe.compiled() and probe.returncode() == 0

# The sets of this machine's family.
cpu_narrow_runs = {}
foreach arch, set : cpu_archs
  if set['family'] != host_machine.cpu_family()
    continue
  endif
  flags = set['flags']
  probe = cc.run(cpu_probe, args: flags, include_directories: root_include, name: arch)
  is_runnable = probe.compiled() and probe.returncode() == 0
  kernels = static_library('cpu-' + arch, cpu_runtime, cpu_narrow_runtime, c_args: cpu_flags + flags,
                           include_directories: root_include,
                           override_options: is_runnable ? cpu_options : ['optimization=1'])
  harness = static_library('trials-' + arch, cpu_trials, c_args: flags,
                           include_directories: root_include, override_options: ['optimization=1'])
  trials = executable('kernels-' + arch, link_whole: harness, link_with: kernels,
                      dependencies: cpu_libraries)
  scalar = executable('scalar-' + arch, 'scalar.c', c_args: cpu_flags + flags, link_with: kernels,
                      include_directories: root_include, dependencies: cpu_libraries,
                      override_options: cpu_options)
  if is_runnable
    test('kernels-' + arch, trials, suite: 'cpu', timeout: 300)
    test('scalar-' + arch, scalar, suite: 'cpu', timeout: 300)
    cpu_narrow_runs += {arch: trials}
  else
    test('builds-' + arch, cpu_file_test, args: ['-x', trials], depends: scalar, suite: 'cpu')
  endif
  if arch != 'generic'
    executable('layers-' + arch, '../bench/cpu_layers.c', c_args: flags, link_with: kernels,
               include_directories: root_include, dependencies: cpu_libraries, build_by_default: false)
    executable('narrow-layers-' + arch, '../bench/narrow_layers.c', c_args: flags,
               link_with: kernels, include_directories: root_include, dependencies: cpu_libraries,
               build_by_default: false)
  endif

  # The linker takes each kernel from the first library that has it.
  libraries = {'': [kernels]}
  foreach name, extension : cpu_extensions.get(arch, {})
    title = arch + '+' + name
    own_flags = cpu_flags + flags + extension['flags']
    probe = cc.run(cpu_probe, args: own_flags, include_directories: root_include, name: title)
    runs = probe.compiled() and probe.returncode() == 0
    changed = static_library('cpu-' + title, cpu_changed[title], cpu_check, c_args: own_flags,
                             include_directories: root_include,
                             override_options: runs ? cpu_options : ['optimization=1'])
    others = libraries[extension.get('extends', '')]
    libraries += {name: [changed] + others}
    trials = executable('kernels-' + title, link_whole: harness, link_with: libraries[name],
                        dependencies: cpu_libraries)
    if runs
      executable('narrow-layers-' + title, '../bench/narrow_layers.c', c_args: own_flags,
                 link_with: libraries[name], include_directories: root_include,
                 dependencies: cpu_libraries, build_by_default: false)
      test('kernels-' + title, trials, args: ['40', 'narrow'], suite: 'cpu', timeout: 300)
      cpu_narrow_runs += {title: trials}
      continue
    endif
    test('builds-' + title, cpu_file_test, args: ['-x', trials], suite: 'cpu')
    if cpu_runs_stand_ins and 'stand_in' in extension
      trials = executable('stand-in-' + title, cpu_changed[title], link_whole: harness,
                          c_args: own_flags + extension['stand_in'], link_with: others,
                          include_directories: root_include, dependencies: cpu_libraries,
                          override_options: cpu_options)
      test('stand-in-' + title, trials, args: ['40', 'narrow'], suite: 'cpu', timeout: 300)
      cpu_narrow_runs += {title: trials}
    endif
  endforeach
endforeach
foreach title, trials : cpu_narrow_runs
  test('narrow-' + title, trials, args: ['600', 'narrow'], suite: ['cpu', 'slow'], timeout: 900)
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
  compile = [cross, '-std=c11', '-D_DEFAULT_SOURCE', cpu_warnings, cpu_flags, set['flags'],
             '-I', meson.project_source_root(), '@INPUT@', '-o', '@OUTPUT@']
  headers = runtime_files + files('stored.h', 'trial.h', 'window_trial.h')
  harness = custom_target('trials-' + arch, input: cpu_trials, output: 'trials-' + arch + '.o',
                          depend_files: headers, command: [compile, '-O1', '-r'])
  kernels = custom_target('cpu-' + arch, input: cpu_runtime + cpu_narrow_runtime,
                          output: 'cpu-' + arch + '.o', depend_files: headers,
                          command: [compile, '-O3', '-r'])
  variants = {arch: {'flags': [], 'sources': []}}
  foreach name, extension : cpu_extensions.get(arch, {})
    title = arch + '+' + name
    variants += {title: {'flags': extension['flags'], 'sources': cpu_changed[title] + cpu_check}}
  endforeach
  qemu = find_program('qemu-' + set['family'], required: false)
  # The linker takes the first definition of each kernel.
  foreach title, variant : variants
    trials = custom_target('kernels-' + title, input: [variant['sources'], harness, kernels],
      output: 'kernels-' + title, depend_files: headers,
      command: [compile, '-O3', variant['flags'], '-Wl,--allow-multiple-definition', '-static',
                '-lm', '-pthread'])
    if arch != 'aarch64'
      test('builds-' + title, cpu_file_test, args: ['-x', trials], suite: ['cpu', 'toolchains'])
    elif qemu.found()
      test('kernels-' + title, qemu, args: [trials] + (title == arch ? ['25'] : ['15', 'narrow']),
           suite: ['cpu', 'toolchains'], timeout: 300)
    else
      test('kernels-' + title, files('../skip'), args: 'no qemu-user', depends: trials, suite: 'cpu')
    endif
  endforeach
endforeach

cpu_tsan = []
if get_option('b_sanitize') == 'none' and cc.has_multi_link_arguments('-fsanitize=thread')
  cpu_tsan = ['-fsanitize=thread']
endif
test('threads',
     executable('threads', 'threads.c', '../../runtime/cpu/threads.c',
                '../../runtime/cpu/strip.c', c_args: cpu_tsan,
                link_args: cpu_tsan, include_directories: root_include, dependencies: cpu_libraries),
     suite: 'cpu', timeout: 300)

test('models', driver_python, args: files('test_models.py'), suite: 'cpu', depends: arenac,
     env: driver_environment, timeout: 600)
test('short-rows', driver_python, args: files('test_short_rows.py'), suite: 'cpu', depends: arenac,
     env: driver_environment, timeout: 300)
cpu_environment = driver_environment + {'EVALUATE_CASES': evaluate_cases.full_path()}
test('ranges', driver_python, args: [files('test_ranges.py'), 'Quick'], suite: 'cpu',
     depends: [arenac, evaluate_cases], env: cpu_environment, timeout: 300)
test('ranges-thorough', driver_python, args: [files('test_ranges.py'), 'Thorough'],
     suite: ['cpu', 'slow'], depends: [arenac, evaluate_cases], env: cpu_environment, timeout: 900)
