// The library's boundary: each entry runs one job, and turns its failure into a status.
#include "driver/driver.h"

#include "driver/alternatives.h"
#include "driver/planning.h"

typedef struct {
  const Options *options;
  Graph *graph;
  void *out;
  bool lists_tradeoffs;
} Call;

static void import(Context *cx, void *argument) {
  const Call *call = argument;
  options_check(cx, call->options);
  cx->disabled = call->options->disabled;
  target_create(cx, &call->options->target); // a bad --arch is reported before a slow import
  *(Graph **)call->out = import_model(cx, call->options);
}

Status driver_import(Context *cx, const Options *options, Graph **out_graph) {
  return context_try(cx, import, &(Call){options, .out = (void *)out_graph});
}

static void compare(Context *cx, void *argument) {
  const Call *call = argument;
  *(Alternatives *)call->out =
      alternatives_plan(call->graph, target_create(cx, &call->options->target),
                        &call->options->pipeline, call->lists_tradeoffs);
}

Status driver_compare(Graph *graph, const Options *options, bool lists_tradeoffs,
                      Alternatives *out) {
  return context_try(graph->cx, compare, &(Call){options, graph, out, lists_tradeoffs});
}

static void list_tradeoffs(Context *cx, void *argument) {
  const Call *call = argument;
  const Target *target = target_create(cx, &call->options->target);
  cx->file = call->options->model;
  *(Alternatives *)call->out = (Alternatives){
      .tradeoffs = pipeline_tradeoffs(call->graph, target, &call->options->pipeline)};
}

Status driver_list_tradeoffs(Graph *graph, const Options *options, Alternatives *out) {
  return context_try(graph->cx, list_tradeoffs, &(Call){options, graph, out});
}

static void plan(Context *cx, void *argument) {
  (void)cx;
  const Call *call = argument;
  *(Plan **)call->out = plan_model(call->graph, call->options);
}

Status driver_plan(Graph *graph, const Options *options, Plan **out_plan) {
  return context_try(graph->cx, plan, &(Call){options, graph, (void *)out_plan});
}
