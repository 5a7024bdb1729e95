runtime_files += files()
