codegen_sources += files()
