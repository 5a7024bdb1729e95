codegen_sources += files(
  'boundary.c',
  'indices.c',
  'ports.c',
  'requirements.c',
  'sections.c',
  'sizes.c',
  'tables.c',
  'weights.c',
  'writer.c',
)
