test('formats', executable('test-formats', 'test_formats.c', link_with: exe_library,
                           dependencies: [criterion, ir]), suite: 'exe')

planted_sources = files('planted_model.c', '../../runtime/cpu/processor.c',
                        '../../runtime/cpu/threads.c')
planted_dependencies = [libm, dependency('threads')]
planted = executable('planted', planted_sources, link_whole: exe_library,
                     include_directories: root_include, dependencies: planted_dependencies)
planted_under_asan = executable('planted-under-asan', planted_sources, exe_sources,
                                include_directories: root_include,
                                dependencies: planted_dependencies,
                                c_args: '-fsanitize=address', link_args: '-fsanitize=address',
                                override_options: 'optimization=0')

driver_python = find_program('/usr/bin/python3', 'python3')
driver_environment = {'ARENAC': arenac.full_path(), 'PYTHONPATH': meson.project_source_root() / 'tests'}
test('planted', driver_python, args: files('test_planted.py'), suite: 'exe',
     depends: [planted, planted_under_asan],
     env: driver_environment + {'PLANTED': planted.full_path(),
                                'PLANTED_UNDER_ASAN': planted_under_asan.full_path()})
foreach name : ['tensors', 'watching']
  test(name, driver_python, args: files('test_' + name + '.py'), suite: 'exe', depends: arenac,
       env: driver_environment, timeout: 300)
endforeach

if get_option('fuzzers')
  fuzz_flags = ['-fsanitize=fuzzer,address,undefined', '-fno-sanitize-recover=all']
  executable('fuzz-tensors', 'fuzz_tensors.c', exe_reader_sources, include_directories: root_include,
             dependencies: libm, c_args: fuzz_flags, link_args: fuzz_flags)
endif
