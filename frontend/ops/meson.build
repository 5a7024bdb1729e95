frontend_sources += files()
