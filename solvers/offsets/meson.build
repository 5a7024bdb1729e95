pack_sources = files('core.c', 'first_fit.c', 'job.c', 'model.c', 'pack.c', 'pairs.c', 'partial.c',
                     'rolling.c', 'search.c', 'skyline.c', 'sweep.c')
solvers_sources += pack_sources

# The packer alone, for other compilers.
if get_option('wheel')
  subdir_done()
endif
pack_library = both_libraries('arenac-pack', pack_sources, include_directories: root_include,
                              gnu_symbol_visibility: 'hidden', soversion: 0, install: true)
install_headers('pack.h', subdir: 'arenac')
import('pkgconfig').generate(pack_library, description: 'Offsets for buffers with fixed lifetimes')
