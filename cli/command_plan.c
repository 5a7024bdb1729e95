// `arenac plan`, and the planning that the other commands share with it.
#include "base/files.h"
#include "cli/commands.h"
#include "driver/interface.h"
#include "driver/planning.h"
#include "report/csv_plan.h"
#include "report/explain.h"
#include "report/page/page.h"
#include "report/plan_report.h"

#include <string.h>

const char *model_stem(Context *cx, const Options *options) {
  const char *name = path_name(options->input);
  int length = (int)strlen(name), suffix = ends_with(name, ".onnx") ? (int)strlen(".onnx") : 0;
  return pool_format(cx, "%.*s", length > suffix ? length - suffix : length, name);
}

void model_protect(Context *cx, const Options *options, const char *path) {
  if (path && path_is_same(path, options->input))
    fail(cx, "%s is the model itself; name another file to write", path);
}

Graph *model_import(Context *cx, const Options *options) {
  Graph *graph = import_file(cx, options->input, &options->import);
  interface_carry_states(graph, options);
  return graph;
}

Graph *model_import_again(Context *cx, const Options *options) {
  FILE *log = cx->log;
  cx->log = NULL;
  Graph *graph = model_import(cx, options);
  cx->log = log;
  return graph;
}

static bool is_standard_output(const char *path) { return path && !strcmp(path, "-"); }

static bool prints_data(const Options *options) {
  return options->json || is_standard_output(options->csv) || is_standard_output(options->dot) ||
         is_standard_output(options->html) || options->command == COMMAND_RUN;
}

static void answer_why(Graph *graph, const Outline *outline, const Options *options) {
  Context *cx = graph->cx;
  for (int i = 0; i < options->why.count; i++) {
    Text answer = text_new(cx);
    if (!explain_why(graph, outline, options->why.items[i], &answer))
      fail(cx, "--why: no node or tensor called '%s' takes part in the run",
           quote_for_terminal(cx, options->why.items[i]));
    fputs(text_string(&answer), prints_data(options) ? stderr : stdout);
  }
}

static Planned plan_and_explain(Context *cx, const Options *options, bool compares) {
  model_protect(cx, options, options->html);
  model_protect(cx, options, options->csv);
  model_protect(cx, options, options->dot);
  Planned planned = planning_run(cx, options, compares);
  Graph *graph = planned.plan->graph;

  Text log = text_new(cx), picture = text_new(cx);
  if (options->verbosity) explain_log(graph, &log);
  fputs(text_string(&log), cx->log);
  answer_why(graph, planned.outline, options);
  if (options->dot) {
    explain_picture(graph, planned.outline, &picture);
    file_replace(cx, options->dot, text_string(&picture));
  }
  return planned;
}

Plan *model_plan(Context *cx, const Options *options) {
  return plan_and_explain(cx, options, false).plan;
}

static int list_tradeoffs(Context *cx, const Options *options) {
  const Target *target = target_create(cx, &options->target);
  Graph *graph = model_import(cx, options);
  cx->file = options->input;
  Text report = text_new(cx);
  plan_report_tradeoffs(pipeline_tradeoffs(graph, target, &options->pipeline), options->json,
                        &report);
  fputs(text_string(&report), stdout);
  return STATUS_OK;
}

int command_plan(Context *cx, const Options *options) {
  if (options->tradeoff) return list_tradeoffs(cx, options);
  const bool prints_report = !prints_data(options) && !options->why.count;
  const Planned planned = plan_and_explain(cx, options, prints_report || options->html);
  const Plan *plan = planned.plan;
  Text csv = text_new(cx), page = text_new(cx), report = text_new(cx);
  if (options->csv) {
    csv_print_plan(plan, &csv);
    file_replace(cx, options->csv, text_string(&csv));
  }
  if (options->html) {
    page_print(plan, &planned.alternatives, options, &page);
    file_replace(cx, options->html, text_string(&page));
  }
  if (options->json)
    plan_report_json(plan, &report);
  else if (prints_report)
    plan_report_text(plan, &planned.alternatives, options, &report);
  fputs(text_string(&report), stdout);
  return STATUS_OK;
}
