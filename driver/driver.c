// The library's boundary: each entry runs one job, and turns its failure into a status.
#include "driver/driver.h"

#include "base/files.h"
#include "base/scratch.h"
#include "driver/alternatives.h"
#include "driver/artefact.h"
#include "driver/budget.h"
#include "driver/build.h"
#include "driver/growth.h"
#include "driver/planning.h"
#include "driver/record.h"
#include "driver/tuning_file.h"
#include "driver/write_back.h"

// The arguments of any entry.
typedef struct Call Call;
struct Call {
  void (*job)(Context *cx, const Call *call);
  const Options *options;
  void *out;
  Graph *graph;
  const Plan *plan;
  const char *path, *checkpoint;
  Words arguments;
  FILE *verdicts;
  double tolerance;
  bool lists_tradeoffs, lists_points;
};

static void start(Context *cx, void *argument) {
  const Call *call = argument;
  options_check(cx, call->options);
  call->job(cx, call);
}

static Status enter(Context *cx, Call call) {
  cx->file = cx->place = NULL;
  cx->disabled = call.options->disabled;
  const Status status = context_try(cx, start, &call);
  context_show_progress(cx, NULL, 0, 0);
  return status;
}

static void import(Context *cx, const Call *call) {
  target_create(cx, &call->options->target); // a bad --arch is reported before a slow import
  *(Graph **)call->out = import_model(cx, call->options);
}

Status driver_import(Context *cx, const Options *options, Graph **out_graph) {
  return enter(cx, (Call){import, options, (void *)out_graph});
}

static void make_plan(Context *cx, const Call *call) {
  (void)cx;
  *(Plan **)call->out = plan_model(call->graph, call->options);
}

Status driver_plan(Graph *graph, const Options *options, Plan **out_plan) {
  return enter(graph->cx, (Call){make_plan, options, (void *)out_plan, graph});
}

static void compare(Context *cx, const Call *call) {
  *(Alternatives *)call->out = alternatives_plan(call->graph, call->options, call->lists_tradeoffs);
  context_stop_if_asked(cx); // which the comparisons took for a failure of their own
}

Status driver_compare(Graph *graph, const Options *options, bool lists_tradeoffs,
                      Alternatives *out) {
  return enter(graph->cx, (Call){compare, options, out, graph, .lists_tradeoffs = lists_tradeoffs});
}

static void list_tradeoffs(Context *cx, const Call *call) {
  enum { BUDGET_RUNGS = 8 };
  Options options = *call->options;
  if (options.tuning) options.pipeline.corrections = tuning_read_corrections(call->graph, &options);
  cx->file = options.model;
  *(Alternatives *)call->out = (Alternatives){0};
  budget_list_tradeoffs(call->graph, &options, BUDGET_RUNGS, call->out);
}

Status driver_list_tradeoffs(Graph *graph, const Options *options, Alternatives *out) {
  return enter(graph->cx, (Call){list_tradeoffs, options, out, graph});
}

static void survey_sizes(Context *cx, const Call *call) {
  (void)cx;
  *(Growths *)call->out = growth_survey(call->graph, call->options, call->lists_points);
}

Status driver_survey_sizes(const Graph *graph, const Options *options, bool lists_points,
                           Growths *out) {
  return enter(graph->cx,
               (Call){survey_sizes, options, out, (Graph *)graph, .lists_points = lists_points});
}

static void check_output(Context *cx, const Call *call) {
  artefact_check(cx, call->options, call->path);
}

Status driver_check_output(Context *cx, const Options *options, const char *output) {
  return enter(cx, (Call){check_output, options, .path = output});
}

static void build(Context *cx, const Call *call) {
  cx->file = call->options->model;
  *(Words *)call->out = artefact_write(call->plan, call->options, call->path);
}

Status driver_build(const Plan *plan, const Options *options, const char *output,
                    Words *out_files) {
  return enter(plan->graph->cx, (Call){build, options, out_files, .plan = plan, .path = output});
}

static void record(Context *cx, const Call *call) {
  cx->file = call->options->model;
  const char *scratch = scratch_create(cx, NULL), *folder = path_join(cx, scratch, "tensors");
  build_executable(call->plan, call->options, scratch);
  Words arguments = {0};
  words_append(cx, &arguments, call->arguments);
  ADD_WORDS(cx, &arguments, "--dump", "*");
  *(Recording *)call->out =
      (Recording){folder, record_run(cx, call->options, path_join(cx, scratch, PROGRAM_NAME),
                                     arguments, folder)};
}

Status driver_record(const Plan *plan, const Options *options, Words arguments, Recording *out) {
  return enter(plan->graph->cx, (Call){record, options, out, .plan = plan, .arguments = arguments});
}

static void verify(Context *cx, const Call *call) {
  Graph *reference = import_model_again(cx, call->options);
  cx->file = call->options->model;
  *(Verdict *)call->out = verify_run(call->plan, reference, call->path, call->tolerance);
}

Status driver_verify(const Plan *plan, const Options *options, const Recording *recording,
                     double tolerance, Verdict *out) {
  return enter(plan->graph->cx, (Call){verify, options, out, .plan = plan,
                                       .path = recording->folder, .tolerance = tolerance});
}

static void tune(Context *cx, const Call *call) {
  *(Tuned *)call->out = tuner_run(cx, call->options, call->arguments, call->verdicts);
}

Status driver_tune(Context *cx, const Options *options, Words arguments, FILE *verdicts,
                   Tuned *out) {
  return enter(cx, (Call){tune, options, out, .arguments = arguments, .verdicts = verdicts});
}

static void write_weights(Context *cx, const Call *call) {
  *(int *)call->out = write_back(cx, call->options, call->checkpoint, call->path);
}

Status driver_write_back(Context *cx, const Options *options, const char *checkpoint,
                         const char *output, int *out_count) {
  return enter(cx,
               (Call){write_weights, options, out_count, .path = output, .checkpoint = checkpoint});
}
