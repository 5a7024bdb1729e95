#include "driver/planning.h"

#include "driver/budget.h"
#include "driver/tuning_file.h"
#include "passes/rewrite/rewrite.h"

Graph *import_model(Context *cx, const Options *options) {
  Graph *graph = import_file(cx, options->model, &options->import);
  carry_states(graph, options->states);
  if (options->narrows_io) narrow_io(graph);
  return graph;
}

Graph *import_model_again(Context *cx, const Options *options) {
  FILE *log = cx->log;
  cx->log = NULL;
  Graph *graph = import_model(cx, options);
  cx->log = log;
  return graph;
}

Plan *plan_model(Graph *graph, const Options *options) {
  Context *cx = graph->cx;
  const Target *target = target_create(cx, &options->target);
  PipelineOptions pipeline = options->pipeline;
  TuningReport report = {0};
  if (options->tuning) {
    pipeline.tuning = tuning_read(cx, options->tuning, tuning_subject(graph, target, options));
    pipeline.tuning_report = &report;
  }
  cx->file = options->model;
  Plan *plan = pipeline.limits_total ? budget_plan(graph, options, &pipeline)
                                     : pipeline_run(graph, target, &pipeline);
  for (int i = 0; i < report.lapses.count; i++)
    note(cx, "%s: %s", options->tuning, report.lapses.items[i]);
  return plan;
}
