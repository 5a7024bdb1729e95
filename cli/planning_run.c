#include "driver/driver.h"
#include "driver/planning.h"
#include "report/explain.h"

Planned planning_run(Context *cx, const Options *options, bool compares) {
  Graph *graph;
  Planned planned = {0};
  context_require(cx, driver_import(cx, options, &graph));
  if (options->why.count || options->dot) planned.outline = explain_outline(graph);
  if (compares)
    context_require(cx, driver_compare(graph, options, options->html, &planned.alternatives));
  context_require(cx, driver_plan(graph, options, &planned.plan));
  return planned;
}
