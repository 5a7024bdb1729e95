ir_sources = files()

ir_library = static_library('ir', ir_sources, include_directories: root_include)
ir = declare_dependency(link_with: ir_library, include_directories: root_include, dependencies: libm)
