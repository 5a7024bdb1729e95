// The compiler's passes, in order. Each result is verified, and printed if --dump-ir asks.
#include "passes/pipeline.h"

#include "passes/fuse/fuse.h"
#include "passes/gradient/gradient.h"
#include "passes/gradient/kept.h"
#include "passes/memory/memory.h"
#include "passes/narrow/narrow.h"
#include "passes/rewrite/rewrite.h"
#include "passes/search/workshop.h"
#include "passes/train/train.h"

#include <string.h>

static const struct {
  const char *name;
  void (*run)(Graph *graph, const Target *target);
  bool optional; // --disable takes its name; fusion is turned off rule by rule
} graph_passes[] = {
    {"simplify", simplify, true},      {"integers", use_integers},
    {"recognise", fuse_recognise},     {"compress", compress_weights},
    {"widen", widen_halves, true},     {"cache", narrow_caches},
    {"weights", keep_weights_narrow},  {"decompose", decompose},
    {"epilogues", fuse_epilogues},     {"qkv", join_projections, true},
    {"redo", redo_maps, true},         {"masks", keep_masks, true},
    {"elementwise", fuse_elementwise}, {"parts", copy_out_parts, true},
    {"precision", lower_precision},    {"samples", find_samples},
    {"tie", tie_embeddings, true},
};

enum { FORWARD_PASSES = 4 }; // those that a training step runs before it is differentiated

static bool wants_dump(const Context *cx, const PipelineOptions *options, const char *pass) {
  const char *wanted = options->dump_after;
  return cx->log && wanted && (strcmp(wanted, "all") == 0 || strcmp(wanted, pass) == 0);
}

static void dump(Context *cx, const char *pass, const Text *text) {
  fprintf(context_log(cx), "; after %s\n%s", pass, text_string(text));
}

static void finish_graph_pass(Graph *graph, const PipelineOptions *options, const char *pass) {
  if (wants_dump(graph->cx, options, pass)) {
    Text text = text_new(graph->cx);
    graph_print(graph, &text);
    dump(graph->cx, pass, &text);
  }
  graph_verify(graph, pass);
}

static void finish_layout_pass(const Layouts *layouts, const PipelineOptions *options,
                               const char *pass) {
  Context *cx = layouts->graph->cx;
  if (wants_dump(cx, options, pass)) {
    Text text = text_new(cx);
    layouts_print(layouts, &text);
    dump(cx, pass, &text);
  }
  graph_verify(layouts->graph, pass);
}

static void run_graph_passes(Graph *graph, const Target *target, const PipelineOptions *options,
                             int first, int end) {
  for (int i = first; i < end; i++) {
    context_show_progress(graph->cx, "optimising", i, COUNT_OF(graph_passes));
    if (!graph_passes[i].optional || context_enabled(graph->cx, graph_passes[i].name))
      graph_passes[i].run(graph, target);
    finish_graph_pass(graph, options, graph_passes[i].name);
  }
}

static void make_training_step(Graph *graph, const Target *target, const PipelineOptions *options) {
  if (context_enabled(graph->cx, "trim")) trim_unread(graph, TRIM_ALL);
  adopt_gate_orders(graph);
  order_weights(graph, target);
  const WeightGradients gradients = add_gradients(graph);
  finish_graph_pass(graph, options, "gradient");
  add_optimizer(graph, gradients, &options->training);
  if (context_enabled(graph->cx, "simplify")) simplify(graph, target);
  finish_graph_pass(graph, options, "optimizer");
}

// Tiling works on stretches of the order, so the graph is first ordered as if it would not be
// tiled.
void pipeline_optimise(Graph *graph, const Target *target, const PipelineOptions *options) {
  graph_derive_nameless_roots(graph);
  finish_graph_pass(graph, options, "import");
  run_graph_passes(graph, target, options, 0, FORWARD_PASSES);
  if (options->training.loss)
    make_training_step(graph, target, options);
  else if (context_enabled(graph->cx, "trim"))
    trim_unread(graph, graph->has_last_only ? TRIM_ALL : TRIM_FOR_PRODUCTS);
  run_graph_passes(graph, target, options, FORWARD_PASSES, COUNT_OF(graph_passes));
  const Layouts *layouts = choose_layouts(graph, target);
  finish_layout_pass(layouts, options, "layout");
  schedule_for_search(layouts);
  finish_layout_pass(layouts, options, "schedule");
}

void pipeline_prepare_weights(Graph *graph, const Target *target) {
  for (int i = 0; graph_passes[i].run != compress_weights; i++)
    run_graph_passes(graph, target, &(PipelineOptions){0}, i, i + 1);
}

static Strategy choose_strategy(Graph *graph, const Target *target, const PipelineOptions *options,
                                const Strategy *found_or_null) {
  Strategy strategy;
  if (options->tuning && tuning_strategy(graph, target, options, &strategy)) return strategy;
  strategy = found_or_null ? *found_or_null : search_strategy(graph, target, options);
  if (options->tuning_report && options->tuning_report->opens_workshop)
    options->tuning_report->workshop =
        workshop_open(&(Search){graph->cx, target, options}, graph, &strategy);
  return strategy;
}

Plan *pipeline_finish(Graph *graph, const Target *target, const PipelineOptions *options,
                      const Strategy *found_or_null) {
  Context *cx = graph->cx;
  TuningReport *report = options->tuning_report;
  if (report) *report = (TuningReport){report->opens_workshop};
  if (options->tuning) target = tuning_target(cx, target, options->tuning);
  const Strategy strategy = choose_strategy(graph, target, options, found_or_null);
  context_show_progress(cx, "laying out the arena", 0, 0);
  Plan *plan =
      plan_strategy(&(Search){cx, target, options}, &strategy, context_enabled(cx, "reuse"));
  if (options->tuning)
    plan->estimated_ns =
        corrected_ns(target, &options->tuning->corrections, &strategy.tiling, plan->estimated_ns);
  *graph = *plan->graph;
  plan->graph = graph;
  finish_graph_pass(graph, options, "tile");

  if (wants_dump(cx, options, "pack")) {
    Text text = text_new(cx);
    plan_print(plan, &text);
    dump(cx, "pack", &text);
  }
  plan_verify(plan);
  if (options->tuning) tuning_report_unused_choices(plan, options);
  return plan;
}

Plan *pipeline_run(Graph *graph, const Target *target, const PipelineOptions *options) {
  pipeline_optimise(graph, target, options);
  return pipeline_finish(graph, target, options, NULL);
}

Words pipeline_pass_names(Context *cx) {
  Words names = {0};
  PUSH(cx, &names, "import");
  for (int i = 0; i < COUNT_OF(graph_passes); i++) {
    if (i == FORWARD_PASSES) ADD_WORDS(cx, &names, "gradient", "optimizer");
    PUSH(cx, &names, graph_passes[i].name);
  }
  PUSH(cx, &names, "layout");
  PUSH(cx, &names, "schedule");
  PUSH(cx, &names, "tile");
  PUSH(cx, &names, "pack");
  return names;
}

Words pipeline_switch_names(Context *cx) {
  Words names = {0};
  for (int i = 0; i < COUNT_OF(graph_passes); i++)
    if (graph_passes[i].optional) PUSH(cx, &names, graph_passes[i].name);
  for (const char *const *rule = fuse_rule_names(cx); *rule; rule++) PUSH(cx, &names, *rule);
  PUSH(cx, &names, "trim");
  PUSH(cx, &names, "schedule");
  PUSH(cx, &names, "tile");
  PUSH(cx, &names, "sums");
  PUSH(cx, &names, "recompute");
  PUSH(cx, &names, "reuse");
  PUSH(cx, &names, "winograd");
  return names;
}
