codegen_sources += files('interface.c')
codegen_sources += custom_target(
  'interface_templates', output: 'templates.c',
  input: files('header.h.in', 'source.c.in', 'carried.c.in', 'carried.h.in', 'states.c.in',
               'states.h.in', 'training.c.in', 'training.h.in',
               '../../runtime/abi/element_type.h', '../../runtime/abi/types.h'),
  command: [embed, '@OUTPUT@', 'interface_templates', meson.project_source_root(), '@INPUT@'])
