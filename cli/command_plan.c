// `arenac plan`, and the planning and explaining that the other commands share with it.
#include "base/files.h"
#include "cli/commands.h"
#include "cli/output.h"
#include "driver/driver.h"
#include "report/csv_plan.h"
#include "report/log.h"
#include "report/page/page.h"
#include "report/picture.h"
#include "report/plan_json.h"
#include "report/sizes.h"
#include "report/summary.h"
#include "report/tradeoffs.h"
#include "report/why/why.h"

#include <string.h>

static bool is_standard_output(const char *path) { return path && !strcmp(path, "-"); }

static bool prints_data(const CommandLine *line) {
  return line->json || is_standard_output(line->csv) || is_standard_output(line->dot) ||
         is_standard_output(line->html) || line->command == COMMAND_RUN;
}

// The answers to --why, and the second plan that some of them need.
typedef struct {
  const Options *options;
  const Graph *imported;
  const Plan *smallest;
  bool has_searched;
  FILE *stream;
  Text answer;
  size_t shown; // of the answer's bytes
} Asker;

static void show_answer_so_far(Asker *asker) {
  fputs(text_string(&asker->answer) + asker->shown, asker->stream);
  fflush(asker->stream);
  asker->shown = asker->answer.length;
}

static const Plan *plan_smallest(void *argument) {
  enum { MOST_NODES = 10000 }; // past this, the search may take gigabytes
  Asker *asker = argument;
  if (asker->has_searched) return asker->smallest;
  asker->has_searched = true;
  Graph *graph = graph_clone(asker->imported);
  if (graph_nodes(graph).count > MOST_NODES) return NULL;
  show_answer_so_far(asker);
  Options options = *asker->options;
  options.tuning = NULL;
  options.pipeline = options_unlimited(&options.pipeline);
  options.pipeline.limits_arena = true;
  options.pipeline.max_arena = ARENA_SMALLEST;
  Context *cx = graph->cx;
  FILE *log = cx->log;
  cx->log = NULL;
  Plan *plan;
  if (driver_plan(graph, &options, &plan) == STATUS_OK) asker->smallest = plan;
  cx->log = log;
  context_stop_if_asked(cx); // which the search took for a failure of its own
  return asker->smallest;
}

static void answer_why(const Report *report, Graph *imported, const CommandLine *line) {
  const PipelineOptions *limits = report->limits;
  Asker asker = {&line->options, imported, .stream = prints_data(line) ? stderr : stdout};
  if (limits->limits_arena && limits->max_arena == ARENA_SMALLEST && !limits->limits_total)
    asker.smallest = report->plan, asker.has_searched = true;
  const Inquiry inquiry = {report, imported, plan_smallest, &asker};
  for (int i = 0; i < line->why.count; i++) {
    if (i) fputs("\n", asker.stream);
    asker.answer = text_new(imported->cx), asker.shown = 0;
    why_print(&inquiry, line->why.items[i], &asker.answer);
    show_answer_so_far(&asker);
  }
}

static void explain(const Report *report, Graph *imported, const CommandLine *line) {
  Graph *graph = report->plan->graph;
  Context *cx = graph->cx;
  Text log = text_new(cx), picture = text_new(cx);
  if (line->verbosity) log_print(graph, &log);
  fputs(text_string(&log), cx->log);
  answer_why(report, imported, line);
  if (line->dot) {
    picture_print(imported, graph, &picture);
    output_write(cx, line->dot, text_string(&picture));
  }
}

// The refusal's last line stays the last, since scripts read the limit that works from it.
static _Noreturn void refuse_with_what_fits(const Graph *graph, const CommandLine *line) {
  Context *cx = graph->cx;
  const char *refusal = pool_format(cx, "%s", cx->message), *last = strrchr(refusal, '\n');
  Text fits = text_new(cx);
  if (line->command == COMMAND_PLAN) {
    Growths growths;
    context_require(cx, driver_survey_sizes(graph, &line->options, false, &growths));
    sizes_print_fits(growths, &fits);
  } else {
    text_print(&fits, "`arenac plan` with the same options finds the largest sizes that fit.\n");
  }
  last = last ? last + 1 : refusal;
  cx->file = cx->place = NULL;
  fail_with(cx, STATUS_LIMIT_MISSED, "%.*s%s%s", (int)(last - refusal), refusal, text_string(&fits),
            last);
}

static void plan_and_explain(Context *cx, const CommandLine *line, bool compares, Report *report) {
  const Options *options = &line->options;
  options_protect_model(cx, options, line->html);
  options_protect_model(cx, options, line->csv);
  options_protect_model(cx, options, line->dot);
  *report =
      (Report){path_name(options->model), .limits = &options->pipeline,
               .is_library = options->emit != EMIT_EXECUTABLE,
               .shapes_were_given = options->import.dims.count || options->import.shapes.count};
  Graph *graph;
  context_require(cx, driver_import(cx, options, &graph));
  Graph *imported = line->why.count || line->dot ? graph_clone(graph) : NULL;
  if (compares)
    context_require(cx, driver_compare(graph, options, line->html != NULL, &report->alternatives));
  Plan *plan;
  const Graph unplanned = *graph;
  const Status status = driver_plan(graph, options, &plan);
  const bool may_shrink = graph->symbols || (graph_trains(graph) && options->import.dims.count);
  if (status == STATUS_LIMIT_MISSED && may_shrink) refuse_with_what_fits(&unplanned, line);
  context_require(cx, status);
  if (compares || line->growth)
    context_require(cx, driver_survey_sizes(&unplanned, options, true, &report->growths));
  report->plan = plan;
  explain(report, imported, line);
}

const Report *model_report(Context *cx, const CommandLine *line) {
  Report *report = NEW(cx, Report);
  plan_and_explain(cx, line, false, report);
  return report;
}

static int list_tradeoffs(Context *cx, const CommandLine *line) {
  Graph *graph;
  Alternatives alternatives;
  context_require(cx, driver_import(cx, &line->options, &graph));
  context_require(cx, driver_list_tradeoffs(graph, &line->options, &alternatives));
  Text text = text_new(cx);
  if (line->json)
    tradeoffs_print_json(&alternatives, &text);
  else
    tradeoffs_print(&alternatives, &text);
  fputs(text_string(&text), stdout);
  return STATUS_OK;
}

int command_plan(Context *cx, const CommandLine *line) {
  if (line->tradeoff) return list_tradeoffs(cx, line);
  const bool prints_summary = !prints_data(line) && !line->why.count;
  Report report;
  plan_and_explain(cx, line, prints_summary || line->html, &report);
  Text csv = text_new(cx), page = text_new(cx), text = text_new(cx);
  if (line->csv) {
    csv_print_plan(report.plan, &csv);
    output_write(cx, line->csv, text_string(&csv));
  }
  if (line->html) {
    page_print(&report, &page);
    output_write(cx, line->html, text_string(&page));
  }
  if (line->json) plan_json_print(&report, &text);
  if (prints_summary) summary_print(&report, &text);
  fputs(text_string(&text), stdout);
  return STATUS_OK;
}
