#include "driver/planning.h"

#include "driver/budget.h"
#include "driver/tuning_file.h"
#include "ir/varying.h"
#include "passes/rewrite/rewrite.h"
#include "passes/search/strategy.h"
#include "passes/train/train.h"

// Room is reserved for the largest sizes, so it is worth knowing that no run can have them.
static void note_unreachable_sizes(const Graph *graph) {
  if (graph_grows(graph)) return; // a full state has no room for the longest input
  const Requirement *unmet = requirement_unmet_on_entry(graph, sizes_at_largest(graph));
  if (unmet)
    note(graph->cx, "a run at the largest sizes will be refused, since it needs %s: %s",
         requirement_text(graph->cx, unmet), unmet->message);
}

Graph *import_model(Context *cx, const Options *options) {
  const TrainingOptions *training = &options->pipeline.training;
  ImportOptions import = options->import;
  import.trained.is_wanted = training->loss != LOSS_NONE;
  import.trained.resets_statistics = training->initializes;
  import.carried = import.trained.carried = options->states;
  context_show_progress(cx, "reading the model", 0, 0);
  Graph *graph = import_file(cx, options->model, &import);
  if (training->initializes) initialize_weights(graph, (uint64_t)training->seed);
  if (training->loss) add_loss(graph, training->loss);
  carry_states(graph, options->states);
  if (training->loss && graph_grows(graph))
    fail_with(cx, STATUS_BAD_USAGE, "--train takes no --state that grows");
  keep_last_positions(graph, options->last_only);
  if (options->narrows_io) narrow_io(graph);
  note_unreachable_sizes(graph);
  return graph;
}

Graph *import_model_again(Context *cx, const Options *options) {
  FILE *log = cx->log;
  cx->log = NULL;
  Graph *graph = import_model(cx, options);
  cx->log = log;
  return graph;
}

// Without reuse the plan is the one that met the limits, so that the results are the same to the
// bit.
static void note_passed_limits(const Plan *plan, const PipelineOptions *asked) {
  static const char warning[] = "with --disable reuse, %s takes %lld bytes, which is over %s %lld";
  Context *cx = plan->graph->cx;
  const Limits limits = limits_of(asked);
  const int64_t total = plan_total_bytes(plan);
  if (plan->arena_bytes > limits.arena)
    note(cx, warning, "the arena", (long long)plan->arena_bytes, "--max-arena",
         (long long)limits.arena);
  if (total > limits.total)
    note(cx, warning, "the model", (long long)total, "--budget", (long long)limits.total);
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
  if (!context_enabled(cx, "reuse")) note_passed_limits(plan, &pipeline);
  return plan;
}
