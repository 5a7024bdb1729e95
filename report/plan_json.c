#include "report/plan_json.h"

#include "passes/fuse/fuse.h"
#include "report/json.h"
#include "report/log.h"
#include "report/modules.h"
#include "report/phases.h"
#include "report/sizes.h"
#include "report/wording.h"

static json_t *fusion_counts_json(const Graph *graph) {
  Context *cx = graph->cx;
  json_t *counts = json_object();
  for (const char *const *rule = fuse_rule_names(cx); *rule; rule++)
    json_put(cx, counts, *rule, json_integer(remarks_count(graph, REMARK_DONE, *rule)));
  return counts;
}

static json_t *cost_json(Context *cx, MissCost cost) {
  json_t *object = json_object();
  json_put(cx, object, "steps", json_integer(cost.steps));
  json_put(cx, object, "bytes", json_integer(cost.bytes));
  json_put(cx, object, "per_trip", json_boolean(cost.per_trip));
  json_put(cx, object, "text", json_string(miss_cost_text(cx, cost)));
  return object;
}

static void print_near_misses(const Graph *graph, JsonLines *lines) {
  Context *cx = graph->cx;
  const Remarks misses = near_misses(graph);
  json_begin_list(lines, "near_misses");
  for (int i = 0; i < misses.count; i++) {
    const Remark *miss = misses.items[i];
    json_t *row = json_object();
    json_put(cx, row, "rule", json_string(miss->rule));
    json_put(cx, row, "node", json_name(cx, miss->differing));
    json_put(cx, row, "expected", json_name(cx, miss->expected));
    json_put(cx, row, "found", json_name(cx, miss->found));
    json_put(cx, row, "text", json_name(cx, miss->text));
    json_put(cx, row, "cost", miss->cost.known ? cost_json(cx, miss->cost) : json_null());
    json_print_row(lines, row);
  }
  json_end_list(lines);
}

static void print_modules(const Plan *plan, JsonLines *lines) {
  Context *cx = plan->graph->cx;
  const Modules modules = modules_of_plan(plan);
  json_begin_list(lines, "modules");
  for (int i = 1; i < modules.count; i++) {
    const Module *module = modules.items[i];
    json_t *row = json_object();
    json_put(cx, row, "name", json_name(cx, module->name));
    json_put(cx, row, "parent", json_name(cx, module->parent->name));
    json_put(cx, row, "weight_bytes", json_integer(module->weight_bytes));
    json_put(cx, row, "peak_bytes", json_integer(module->peak_bytes));
    json_put(cx, row, "live_bytes", json_integer(module->live_bytes));
    json_put(cx, row, "fullest_step",
             module->step_count ? json_integer(module->fullest_step) : json_null());
    json_print_row(lines, row);
  }
  json_end_list(lines);
}

static void print_steps(const Plan *plan, JsonLines *lines) {
  Context *cx = plan->graph->cx;
  const int64_t *live = plan_live_bytes(plan);
  const bool trains = graph_trains(plan->graph);
  json_begin_list(lines, "steps");
  for (int i = 0; i < plan->steps.count; i++) {
    const Step *step = plan->steps.items[i];
    json_t *row = json_object();
    json_put(cx, row, "name", json_name(cx, step_title(cx, step)));
    json_put(cx, row, "kernel",
             json_name(cx, step->kind == STEP_KERNEL ? step->kernel->name : NULL));
    json_put(cx, row, "module", json_name(cx, step_module(step)));
    json_put(cx, row, "live_bytes", json_integer(live[i]));
    if (trains) json_put(cx, row, "phase", json_string(phase_name(step->phase)));
    json_print_row(lines, row);
  }
  json_end_list(lines);
}

static json_t *shape_json(Context *cx, Shape shape) {
  json_t *list = json_array();
  for (int axis = 0; axis < shape.rank; axis++)
    json_push(cx, list, json_integer(extent_largest(shape.dims[axis])));
  return list;
}

static json_t *formulas_json(Context *cx, Shape shape) {
  json_t *list = json_array();
  for (int axis = 0; axis < shape.rank; axis++)
    json_push(cx, list, json_string(extent_text(cx, shape.dims[axis])));
  return list;
}

static json_t *tensor_names_json(Context *cx, const Buffer *buffer) {
  const Words names = buffer_tensor_names(cx, buffer);
  json_t *list = json_array();
  for (int i = 0; i < names.count; i++) json_push(cx, list, json_name(cx, names.items[i]));
  return list;
}

static json_t *buffer_json(Context *cx, const Buffer *buffer) {
  const Value *value = buffer->value;
  json_t *row = json_object();
  json_put(cx, row, "name", json_name(cx, buffer->name));
  json_put(cx, row, "kind", json_string(buffer_kind_name(buffer->kind)));
  json_put(cx, row, "size", json_integer(buffer->size));
  json_put(cx, row, "offset", json_integer(buffer->offset));
  if (buffer->space == SPACE_ARENA) {
    json_put(cx, row, "first", json_integer(buffer->first));
    json_put(cx, row, "last", json_integer(buffer->last));
  }
  if (buffer->space == SPACE_WEIGHTS) json_put(cx, row, "streamed", json_boolean(buffer->streamed));
  json_put(cx, row, "type", value ? json_string(dtype_name(value->type)) : json_null());
  json_put(cx, row, "shape", value ? shape_json(cx, value->shape) : json_null());
  json_put(cx, row, "module", json_name(cx, buffer->module));
  json_put(cx, row, "tensors", tensor_names_json(cx, buffer));
  if (value && shape_varies(value->shape))
    json_put(cx, row, "extents", formulas_json(cx, value->shape));
  return row;
}

static void print_buffers(const Plan *plan, Space space, const char *key, JsonLines *lines) {
  Context *cx = plan->graph->cx;
  json_begin_list(lines, key);
  const bool trains = graph_trains(plan->graph);
  for (int i = 0; i < plan->buffers.count; i++) {
    const Buffer *buffer = plan->buffers.items[i];
    if (buffer->space != space) continue;
    json_t *row = buffer_json(cx, buffer);
    if (trains) json_put(cx, row, "category", json_string(category_name(buffer->category)));
    json_print_row(lines, row);
  }
  json_end_list(lines);
}

// Scripts read this as text too, so new lists go last, and new fields last in their rows.
void plan_json_print(const Report *report, Text *out) {
  Context *cx = out->cx;
  const Plan *plan = report->plan;
  const Target *target = plan->target;
  JsonLines lines =
      json_begin(json_pack("{si ss so si}", "format", JSON_FORMAT, "target", device_name(target),
                           "arch", json_name(cx, target->arch), "threads", target->threads),
                 out);
  json_print_fields(&lines,
                    json_pack("{so so si sb}", "arena_bytes", json_integer(plan->arena_bytes),
                              "live_peak_bytes", json_integer(plan->live_peak_bytes), "peak_step",
                              plan->peak_step, "optimal", plan->optimal));
  json_print_fields(&lines, json_pack("{so so so}", "total_tensor_bytes",
                                      json_integer(plan->total_tensor_bytes), "weight_bytes",
                                      json_integer(plan->weight_bytes), "io_bytes",
                                      json_integer(plan->io_bytes)));
  json_print_fields(&lines, json_pack("{so so so so so}", "resident_weight_bytes",
                                      json_integer(plan->resident_bytes), "reserved_bytes",
                                      json_integer(plan->reserved_bytes), "estimated_ns",
                                      json_whole_number(plan->estimated_ns), "state_bytes",
                                      json_integer(plan_state_bytes(plan)), "carried_bytes",
                                      json_integer(graph_carried_bytes(plan->graph, NULL))));
  json_print_fields(&lines, json_pack("{so}", "fusions", fusion_counts_json(plan->graph)));
  print_steps(plan, &lines);
  print_buffers(plan, SPACE_ARENA, "buffers", &lines);
  print_buffers(plan, SPACE_WEIGHTS, "weights", &lines);
  print_buffers(plan, SPACE_IO, "io", &lines);
  print_modules(plan, &lines);
  print_near_misses(plan->graph, &lines);
  sizes_print_json(report, &lines);
  phases_print_json(plan, &lines);
  json_end(&lines);
}
