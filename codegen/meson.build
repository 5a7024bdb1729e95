codegen_sources = files(
  'emit.c',
  'late.c',
  'program.c',
  'target.c',
)
subdir('generic')
subdir('cpu')
subdir('cuda')
subdir('tables')
subdir('interface')

codegen_library = static_library('codegen', codegen_sources, link_with: cuda_probe, dependencies: ir)
codegen = declare_dependency(link_with: codegen_library, dependencies: ir)
