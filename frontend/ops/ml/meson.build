frontend_sources += files(
  'domain.c',
)
