passes_sources += files()
