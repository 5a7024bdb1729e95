#include "report/plan_json.h"

#include "passes/fuse/fuse.h"
#include "report/log.h"
#include "report/modules.h"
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

static json_t *near_misses_json(const Graph *graph) {
  Context *cx = graph->cx;
  const Remarks misses = near_misses(graph);
  json_t *list = json_array();
  for (int i = 0; i < misses.count; i++) {
    const Remark *miss = misses.items[i];
    json_t *row = json_object();
    json_put(cx, row, "rule", json_string(miss->rule));
    json_put(cx, row, "node", json_name(cx, miss->differing));
    json_put(cx, row, "expected", json_name(cx, miss->expected));
    json_put(cx, row, "found", json_name(cx, miss->found));
    json_put(cx, row, "text", json_name(cx, miss->text));
    json_put(cx, row, "cost", miss->cost.known ? cost_json(cx, miss->cost) : json_null());
    json_push(cx, list, row);
  }
  return list;
}

static json_t *modules_json(const Plan *plan) {
  Context *cx = plan->graph->cx;
  const Modules modules = modules_of_plan(plan);
  json_t *list = json_array();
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
    json_push(cx, list, row);
  }
  return list;
}

static json_t *steps_json(const Plan *plan) {
  Context *cx = plan->graph->cx;
  const int64_t *live = plan_live_bytes(plan);
  json_t *list = json_array();
  for (int i = 0; i < plan->steps.count; i++) {
    const Step *step = plan->steps.items[i];
    json_t *row = json_object();
    json_put(cx, row, "name", json_name(cx, step_title(cx, step)));
    json_put(cx, row, "kernel",
             json_name(cx, step->kind == STEP_KERNEL ? step->kernel->name : NULL));
    json_put(cx, row, "module", json_name(cx, step_module(step)));
    json_put(cx, row, "live_bytes", json_integer(live[i]));
    json_push(cx, list, row);
  }
  return list;
}

static json_t *shape_json(Context *cx, Shape shape) {
  json_t *list = json_array();
  for (int axis = 0; axis < shape.rank; axis++) json_push(cx, list, json_integer(shape.dims[axis]));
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
  return row;
}

static json_t *buffers_json(const Plan *plan, Space space) {
  Context *cx = plan->graph->cx;
  json_t *list = json_array();
  for (int i = 0; i < plan->buffers.count; i++)
    if (plan->buffers.items[i]->space == space)
      json_push(cx, list, buffer_json(cx, plan->buffers.items[i]));
  return list;
}

json_t *plan_json(const Plan *plan) {
  Context *cx = plan->graph->cx;
  json_t *all = json_object();
  json_put(cx, all, "format", json_integer(JSON_FORMAT));
  json_put(cx, all, "target", json_string(device_name(plan->target)));
  json_put(cx, all, "arch", json_name(cx, plan->target->arch));
  json_put(cx, all, "threads", json_integer(plan->target->threads));
  json_put(cx, all, "arena_bytes", json_integer(plan->arena_bytes));
  json_put(cx, all, "live_peak_bytes", json_integer(plan->live_peak_bytes));
  json_put(cx, all, "peak_step", json_integer(plan->peak_step));
  json_put(cx, all, "optimal", json_boolean(plan->optimal));
  json_put(cx, all, "total_tensor_bytes", json_integer(plan->total_tensor_bytes));
  json_put(cx, all, "weight_bytes", json_integer(plan->weight_bytes));
  json_put(cx, all, "io_bytes", json_integer(plan->io_bytes));
  json_put(cx, all, "resident_weight_bytes", json_integer(plan->resident_bytes));
  json_put(cx, all, "reserved_bytes", json_integer(plan->reserved_bytes));
  json_put(cx, all, "estimated_ns", json_whole_number(plan->estimated_ns));
  json_put(cx, all, "fusions", fusion_counts_json(plan->graph));
  json_put(cx, all, "near_misses", near_misses_json(plan->graph));
  json_put(cx, all, "modules", modules_json(plan));
  json_put(cx, all, "steps", steps_json(plan));
  json_put(cx, all, "buffers", buffers_json(plan, SPACE_ARENA));
  json_put(cx, all, "weights", buffers_json(plan, SPACE_WEIGHTS));
  json_put(cx, all, "io", buffers_json(plan, SPACE_IO));
  return all;
}
