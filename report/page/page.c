// Fills in page.html: each {{NAME}} there becomes the file of that name in this folder, and
// {{data}} the JSON that the scripts draw. The model's names reach the page only through that JSON.
#include "report/page/page.h"

#include "base/embedded.h"
#include "base/files.h"
#include "ir/liveness.h"
#include "report/advice.h"
#include "report/json.h"
#include "report/log.h"
#include "report/modules.h"
#include "report/plan_json.h"
#include "report/tradeoffs.h"
#include "report/wording.h"

#include <string.h>

// The steps of a tiled layer read the same weights, which count once.
static int64_t new_weight_bytes(Context *cx, const Step *step, Table *counted) {
  int64_t bytes = 0;
  for (int i = 0; i < step->input_count; i++) {
    Buffer *buffer = step->inputs[i].buffer;
    if (!buffer || (buffer->kind != BUFFER_WEIGHT && buffer->kind != BUFFER_STAGING &&
                    !buffer_is_trained(buffer)))
      continue;
    const char *key = pool_format(cx, "%d %s", buffer->id, node_name(step->node));
    if (!table_get(counted, key)) bytes += buffer->size;
    table_set(cx, counted, key, buffer);
  }
  return bytes;
}

// A layer is the first ONNX node that a step does the work of.
static json_t *layers_json(Context *cx, const Plan *plan) {
  Table counted = {0};
  json_t *list = json_array();
  for (int i = 0; i < plan->steps.count; i++) {
    const Step *step = plan->steps.items[i];
    const bool computes = step->kind == STEP_KERNEL;
    json_t *row = json_object();
    json_put(cx, row, "layer", json_name(cx, computes ? node_name(step->node) : NULL));
    json_put(cx, row, "weight_bytes",
             json_integer(computes ? new_weight_bytes(cx, step, &counted) : 0));
    json_push(cx, list, row);
  }
  return list;
}

static json_t *loops_json(Context *cx, const Plan *plan) {
  VECTOR(const Step *) open = {0};
  json_t *list = json_array();
  for (int i = 0; i < plan->steps.count; i++) {
    const Step *step = plan->steps.items[i];
    if (step->kind == STEP_LOOP) PUSH(cx, &open, step);
    if (step->kind != STEP_END || !open.count || open.items[open.count - 1]->node != step->node)
      continue;
    const Step *start = open.items[--open.count];
    const Node *loop = start->node;
    json_t *row = json_object();
    json_put(cx, row, "first", json_integer(start->index));
    json_put(cx, row, "last", json_integer(i));
    json_put(cx, row, "depth", json_integer(start->loop_depth));
    json_put(cx, row, "trips", json_integer(extent_largest(loop->as.loop.trips)));
    json_put(cx, row, "may_stop_early", json_boolean(start->input_count));
    json_put(cx, row, "trips_vary", json_boolean(extent_varies(loop->as.loop.trips)));
    json_put(cx, row, "tiled", json_boolean(loop->rule && !strcmp(loop->rule, "tile")));
    json_push(cx, list, row);
  }
  return list;
}

// The bytes of each kind that are alive at each step, for the layers of the curve.
static json_t *live_kinds_json(Context *cx, const Plan *plan) {
  static const BufferKind kinds[] = {BUFFER_ACTIVATION, BUFFER_STATE, BUFFER_WORKSPACE,
                                     BUFFER_STAGING};
  json_t *all = json_object();
  for (int k = 0; k < COUNT_OF(kinds); k++) {
    int64_t *live = NEW_ARRAY(cx, int64_t, plan->steps.count + 1);
    for (int i = 0; i < plan->buffers.count; i++) {
      const Buffer *buffer = plan->buffers.items[i];
      if (buffer->kind == kinds[k])
        tally_add(cx, live, (Lifetime){buffer->first, buffer->last}, buffer->size);
    }
    tally_finish(cx, live, plan->steps.count);
    json_t *list = json_array();
    for (int i = 0; i < plan->steps.count; i++) json_push(cx, list, json_integer(live[i]));
    json_put(cx, all, buffer_kind_name(kinds[k]), list);
  }
  return all;
}

// The same for a training step, whose activations and states are told apart by category.
static json_t *live_categories_json(Context *cx, const Plan *plan) {
  if (!graph_trains(plan->graph)) return json_null();
  const CategoryBytes *bytes = plan_category_bytes(plan);
  json_t *all = json_object();
  for (Category category = CATEGORY_ACTIVATIONS; category < CATEGORY_WORKSPACE; category++) {
    json_t *list = json_array();
    for (int i = 0; i < plan->steps.count; i++)
      json_push(cx, list, json_integer(bytes[i].of[category]));
    json_put(cx, all, category_name(category), list);
  }
  return all;
}

static json_t *main_modules_json(Context *cx, const Plan *plan) {
  const Modules parts = module_parts(cx, modules_of_plan(plan).items[0]);
  json_t *list = json_array();
  for (int i = 0; i < parts.count; i++) json_push(cx, list, json_name(cx, parts.items[i]->name));
  return list;
}

static json_t *rewrites_json(Context *cx, const Graph *graph) {
  json_t *list = json_array();
  for (int i = 0; i < graph->remarks.count; i++) {
    const Remark *remark = graph->remarks.items[i];
    if (remark->kind != REMARK_DONE || remark_is_about_memory(remark)) continue;
    json_t *row = json_object();
    json_put(cx, row, "rule", json_string(remark->rule));
    json_put(cx, row, "count", json_integer(remark->count));
    json_put(cx, row, "text", json_name(cx, remark->text));
    json_push(cx, list, row);
  }
  return list;
}

static json_t *savings_json(Context *cx, const Plan *plan, const Alternatives *alternatives) {
  json_t *list = json_array();
  for (int i = 0; alternatives->knows_savings && i < TECHNIQUE_COUNT; i++) {
    const Saving saving = alternatives_saving(alternatives, plan, (Technique)i);
    json_t *row = json_object();
    json_put(cx, row, "name", json_string(saving.name));
    json_put(cx, row, "before", json_integer(alternatives->arena_before[i]));
    json_put(cx, row, "bytes", json_integer(saving.bytes));
    json_push(cx, list, row);
  }
  return list;
}

static const char *page_data(Context *cx, const Report *report) {
  const Plan *plan = report->plan;
  json_t *data = json_object();
  json_put(cx, data, "model", json_name(cx, report->model));
  json_put(cx, data, "advice", json_name(cx, advice_for_less_memory(report)));
  json_put(cx, data, "step_layers", layers_json(cx, plan));
  json_put(cx, data, "loops", loops_json(cx, plan));
  json_put(cx, data, "live_kinds", live_kinds_json(cx, plan));
  json_put(cx, data, "live_categories", live_categories_json(cx, plan));
  json_put(cx, data, "main_modules", main_modules_json(cx, plan));
  json_put(cx, data, "rewrites", rewrites_json(cx, plan->graph));
  json_put(cx, data, "savings", savings_json(cx, plan, &report->alternatives));
  Text text = text_new(cx);
  JsonLines lines = json_begin(data, &text);
  json_print_key(&lines, "choices");
  tradeoffs_print_json(&report->alternatives, &text);
  json_print_key(&lines, "plan");
  plan_json_print(report, &text);
  json_end(&lines);
  return text_string(&text);
}

// Inside a script element only '<' can start markup, and JSON has one only within a string.
static void print_inert(const char *json, Text *out) {
  for (const char *bracket; (bracket = strchr(json, '<')); json = bracket + 1) {
    text_append(out, json, (size_t)(bracket - json));
    text_print(out, "\\u003c");
  }
  text_append(out, json, strlen(json));
}

static const EmbeddedFile *page_file(Context *cx, const char *name) {
  for (const EmbeddedFile *file = page_files; file->path; file++)
    if (!strcmp(path_name(file->path), name)) return file;
  fail(cx, "this build of arenac lacks the page's %s", name);
}

void page_print(const Report *report, Text *out) {
  Context *cx = out->cx;
  const char *rest = page_file(cx, "page.html")->text;
  for (const char *open; (open = strstr(rest, "{{")); rest = open + strcspn(open, "}") + 2) {
    text_append(out, rest, (size_t)(open - rest));
    const char *name = pool_format(cx, "%.*s", (int)strcspn(open + 2, "}"), open + 2);
    if (!strcmp(name, "data")) {
      print_inert(page_data(cx, report), out);
    } else {
      const EmbeddedFile *file = page_file(cx, name);
      text_append(out, file->text, file->size);
    }
  }
  text_append(out, rest, strlen(rest));
}
