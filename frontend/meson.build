frontend_sources = files()
subdir('ops')

frontend_library = static_library('frontend', frontend_sources, dependencies: ir)
frontend = declare_dependency(link_with: frontend_library, dependencies: ir)
