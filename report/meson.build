report_sources = files(
  'csv.c',
  'csv_buffers.c',
  'csv_plan.c',
  'explain.c',
  'plan_report.c',
)
subdir('page')

report_library = static_library('report', report_sources, dependencies: [frontend, passes, codegen])
report = declare_dependency(link_with: report_library, dependencies: [frontend, passes, codegen])
