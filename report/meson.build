report_sources = files(
  'advice.c',
  'csv.c',
  'csv_buffers.c',
  'csv_plan.c',
  'json.c',
  'log.c',
  'modules.c',
  'phases.c',
  'picture.c',
  'plan_json.c',
  'sizes.c',
  'summary.c',
  'tradeoffs.c',
  'wording.c',
)
subdir('page')
subdir('why')

report_library = static_library('report', report_sources, dependencies: [passes, jansson])
report = declare_dependency(link_with: report_library, dependencies: [passes, jansson])
