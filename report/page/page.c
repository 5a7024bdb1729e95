// Fills in page.html: each {{NAME}} there becomes the file of that name in this folder, and
// {{data}} the JSON that the scripts draw. The model's names reach the page only through that JSON.
#include "report/page/page.h"

#include "base/embedded.h"
#include "base/files.h"
#include "ir/remark.h"
#include "report/explain.h"
#include "report/plan_report.h"

#include <inttypes.h>
#include <string.h>

static const char *separator(int written) { return written ? ",\n" : "\n"; }

// The steps of a tiled layer read the same weights, which count once.
static int64_t new_weight_bytes(Context *cx, const Step *step, Table *counted) {
  int64_t bytes = 0;
  for (int i = 0; i < step->input_count; i++) {
    Buffer *buffer = step->inputs[i].buffer;
    if (!buffer || (buffer->kind != BUFFER_WEIGHT && buffer->kind != BUFFER_WINDOW)) continue;
    const char *key = pool_format(cx, "%d %s", buffer->id, node_name(step->node));
    if (!table_get(counted, key)) bytes += buffer->size;
    table_set(cx, counted, key, buffer);
  }
  return bytes;
}

// A layer is the first ONNX node that a step does the work of.
static void print_layers(const Plan *plan, Text *out) {
  Table counted = {0};
  text_print(out, "\"step_layers\": [");
  for (int i = 0; i < plan->steps.count; i++) {
    const Step *step = plan->steps.items[i];
    const bool computes = step->kind == STEP_KERNEL;
    text_print(out, "%s{\"layer\": %s, \"weight_bytes\": %" PRId64 "}", separator(i),
               computes ? quote_for_json(out->cx, node_name(step->node)) : "null",
               computes ? new_weight_bytes(out->cx, step, &counted) : 0);
  }
  text_print(out, "],\n");
}

static void print_loops(const Plan *plan, Text *out) {
  VECTOR(const Step *) open = {0};
  text_print(out, "\"loops\": [");
  for (int i = 0, written = 0; i < plan->steps.count; i++) {
    const Step *step = plan->steps.items[i];
    if (step->kind == STEP_LOOP) PUSH(out->cx, &open, step);
    if (step->kind != STEP_END || step->node->primitive != PRIM_LOOP || !open.count) continue;
    const Step *start = open.items[--open.count];
    const Node *loop = start->node;
    text_print(out,
               "%s{\"first\": %d, \"last\": %d, \"depth\": %d, \"trips\": %" PRId64
               ", \"may_stop_early\": %s, \"tiled\": %s}",
               separator(written++), start->index, i, start->loop_depth, loop->as.loop.trips,
               start->input_count ? "true" : "false",
               loop->rule && !strcmp(loop->rule, "tile") ? "true" : "false");
  }
  text_print(out, "],\n");
}

static void print_remarks(const Graph *graph, Text *out) {
  text_print(out, "\"remarks\": [");
  for (int i = 0, written = 0; i < graph->remarks.count; i++) {
    const Remark *remark = graph->remarks.items[i];
    if (explain_is_about_memory(remark)) continue;
    text_print(out, "%s{\"rule\": \"%s\", \"done\": %s, \"count\": %d, \"text\": %s}",
               separator(written++), remark->rule, remark->kind == REMARK_DONE ? "true" : "false",
               remark->count, quote_for_json(out->cx, remark->text));
  }
  text_print(out, "],\n");
}

static void print_savings(const Plan *plan, const Alternatives *alternatives, Text *out) {
  text_print(out, "\"savings\": [");
  for (int i = 0; alternatives->knows_savings && i < TECHNIQUE_COUNT; i++) {
    const Saving saving = alternatives_saving(alternatives, plan, (Technique)i);
    text_print(out, "%s{\"name\": \"%s\", \"before\": %" PRId64 ", \"bytes\": %" PRId64 "}",
               separator(i), saving.name, alternatives->arena_before[i], saving.bytes);
  }
  text_print(out, "],\n");
}

static const char *page_data(const Plan *plan, const Alternatives *alternatives,
                             const Options *options) {
  Context *cx = plan->graph->cx;
  Text out = text_new(cx);
  const char *advice = plan_report_advice(plan, options);
  text_print(&out, "{\"model\": %s, \"advice\": %s,\n",
             quote_for_json(cx, path_name(options->input)),
             advice ? quote_for_json(cx, advice) : "null");
  print_layers(plan, &out);
  print_loops(plan, &out);
  print_remarks(plan->graph, &out);
  print_savings(plan, alternatives, &out);
  text_print(&out, "\"choices\": ");
  plan_report_tradeoffs(alternatives->tradeoffs, true, &out);
  text_print(&out, ",\n\"plan\": ");
  plan_report_json(plan, &out);
  text_print(&out, "}");
  return text_string(&out);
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

void page_print(const Plan *plan, const Alternatives *alternatives, const Options *options,
                Text *out) {
  Context *cx = out->cx;
  const char *rest = page_file(cx, "page.html")->text;
  for (const char *open; (open = strstr(rest, "{{")); rest = open + strcspn(open, "}") + 2) {
    text_append(out, rest, (size_t)(open - rest));
    const char *name = pool_format(cx, "%.*s", (int)strcspn(open + 2, "}"), open + 2);
    if (!strcmp(name, "data")) {
      print_inert(page_data(plan, alternatives, options), out);
    } else {
      const EmbeddedFile *file = page_file(cx, name);
      text_append(out, file->text, file->size);
    }
  }
  text_append(out, rest, strlen(rest));
}
