solvers_sources = []
subdir('offsets')
subdir('order')
subdir('repeats')

solvers_library = static_library('solvers', solvers_sources, dependencies: base)
solvers = declare_dependency(link_with: solvers_library, dependencies: base)
