passes_sources = files(
  'budget.c',
  'decompose.c',
  'pipeline.c',
  'precision.c',
  'search.c',
  'simplify.c',
  'strategy.c',
  'tuning.c',
)
subdir('fuse')
subdir('memory')
subdir('order')
subdir('pack')
subdir('stream')
subdir('tile')

passes_library = static_library('passes', passes_sources, dependencies: ir)
passes = declare_dependency(link_with: passes_library, dependencies: ir)
