base_sources = files(
  'context.c',
  'files.c',
  'process.c',
  'scratch.c',
  'text.c',
  'words.c', 'pairs.c',
)

base_library = static_library('base', base_sources, include_directories: root_include)
base = declare_dependency(link_with: base_library, include_directories: root_include,
                          dependencies: libm)

embed = executable('embed', 'embed.c', native: true, c_args: '-D_DEFAULT_SOURCE')
