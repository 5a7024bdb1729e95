// Follows a tensor into a plan, in three stages:
//
//   find_pieces  the values that are the tensor or bands of it, and so the buffers that it stays in
//   follow       the values that still hold its elements: its views, a concatenation around it
//   note_uses    the steps that write the first kind or read either, which bound each stay
#include "report/why/fate.h"

#include <stdlib.h>
#include <string.h>

typedef enum { UNRELATED, HOLDER, PIECE } Relation;

typedef struct {
  const Plan *plan;
  const Value *tensor;
  Relation *relations; // by value id
  Stay **stays;        // by buffer id
} Tracer;

static const Buffer *buffer_of(const Tracer *t, const Value *value) {
  return t->plan->buffer_of[value->id];
}

static bool is_piece(const Value *value, const Value *tensor) {
  if (value->id == tensor->id) return true;
  if (!tensor->name) return false;
  if (value->name) return !strcmp(value->name, tensor->name);
  for (int i = 0; value->lineage && i < value->lineage->tensors.count; i++)
    if (!strcmp(value->lineage->tensors.items[i], tensor->name)) return true;
  return false;
}

static void find_pieces(const Tracer *t, Values values) {
  for (int i = 0; i < values.count; i++) {
    const Value *value = values.items[i];
    const Buffer *buffer = buffer_of(t, value);
    if (!buffer || !is_piece(value, t->tensor)) continue;
    t->relations[value->id] = PIECE;
    Stay **stay = &t->stays[buffer->id];
    if (!*stay) {
      *stay = NEW(t->plan->graph->cx, Stay);
      **stay =
          (Stay){buffer, value, NO_STEP, NO_STEP, .before_peak = NO_STEP, .after_peak = NO_STEP};
    }
    if (value_bytes(value) >= value_bytes((*stay)->value)) (*stay)->value = value;
  }
}

// `from` and `to` are an input and an output of a node that runs no kernel. Where they are of one
// size and `to` has a name, it is another tensor, which has replaced the first band by band or trip
// by trip.
static void follow(const Tracer *t, const Value *from, const Value *to) {
  if (!from || !t->relations[from->id] || t->relations[to->id]) return;
  if (buffer_of(t, from) != buffer_of(t, to)) return;
  if (value_lender(to) || !to->name || value_bytes(to) > value_bytes(from))
    t->relations[to->id] = HOLDER;
}

static void follow_node(const Tracer *t, const Node *node) {
  const Values parameters = node->regions[0] ? node->regions[0]->parameters : (Values){0};
  for (int slot = 0; slot < parameters.count; slot++) {
    follow(t, node_input(node, slot), parameters.items[slot]);
    if (value_is_state(parameters.items[slot]))
      follow(t, node_input(node, slot), node_output(node, slot));
  }
  for (int slot = 0; slot < node->inputs.count && node->outputs.count && !node->regions[0]; slot++)
    follow(t, node_input(node, slot), node_output(node, 0));
}

static void relate_values(const Tracer *t) {
  Graph *graph = t->plan->graph;
  bool *has_kernel = NEW_ARRAY(graph->cx, bool, graph->node_count);
  for (int i = 0; i < t->plan->steps.count; i++) {
    const Step *step = t->plan->steps.items[i];
    if (step->kind == STEP_KERNEL && !step_is_copy(step)) has_kernel[step->node->id] = true;
  }
  const Nodes nodes = graph_nodes(graph);
  find_pieces(t, graph->body->parameters);
  for (int i = 0; i < nodes.count; i++) {
    const Node *node = nodes.items[i];
    find_pieces(t, node->outputs);
    if (node->regions[0]) find_pieces(t, node->regions[0]->parameters);
    if (!has_kernel[node->id]) follow_node(t, node);
  }
}

static void note_use(const Tracer *t, Stay *stay, int step) {
  stay->last = step;
  if (step <= t->plan->peak_step) stay->before_peak = step;
  if (step >= t->plan->peak_step && stay->after_peak == NO_STEP) stay->after_peak = step;
}

static void note_reads(const Tracer *t, Values values, int step) {
  for (int i = 0; i < values.count; i++) {
    const Value *value = values.items[i];
    Stay *stay = value && t->relations[value->id] ? t->stays[buffer_of(t, value)->id] : NULL;
    if (!stay || step > stay->buffer->last) continue;
    note_use(t, stay, step);
    PUSH(t->plan->graph->cx, &stay->reads, t->plan->steps.items[step]);
    stay->read_as = value;
  }
}

static void note_writes(const Tracer *t, const Step *step) {
  for (int i = 0; i < step->output_count; i++) {
    const Operand *output = &step->outputs[i];
    Stay *stay = output->buffer ? t->stays[output->buffer->id] : NULL;
    if (!stay) continue;
    if (t->relations[output->value->id] != PIECE && output->value != value_root(stay->value))
      continue;
    if (stay->first == NO_STEP) stay->first = step->index;
    note_use(t, stay, step->index);
  }
}

// A loop reads what it starts from, and its end reads what its body hands on.
static void note_uses(const Tracer *t, const Step *step) {
  if (step->kind == STEP_LOAD || step->kind == STEP_ELSE) return;
  if (step->kind != STEP_END) note_reads(t, step->node->inputs, step->index);
  for (int i = 0; step->kind == STEP_END && i < 2 && step->node->regions[i]; i++)
    note_reads(t, region_results(step->node->regions[i]), step->index);
  note_writes(t, step);
}

// What is used both inside and outside a loop lasts through all of it.
static void widen_over_loops(const Plan *plan, Stay *stay) {
  Step *const *steps = plan->steps.items;
  int depth = steps[stay->first]->loop_depth;
  for (int i = stay->first; i <= stay->last; i++) depth = (int)min_i64(depth, steps[i]->loop_depth);
  while (steps[stay->first]->loop_depth > depth) stay->first--;
  while (steps[stay->last]->loop_depth > depth) stay->last++;
}

static void settle(const Plan *plan, Stay *stay) {
  const Buffer *buffer = stay->buffer;
  // No one step writes a concatenation or a loop's result: its parts fill the buffer.
  const Node *producer = value_root(stay->value)->producer;
  if (stay->first == NO_STEP || !producer || producer->regions[0]) stay->first = buffer->first;
  if (stay->last == NO_STEP) stay->last = buffer->last;
  if (buffer->space == SPACE_ARENA) widen_over_loops(plan, stay);
}

static Fate trace(const Plan *plan, const Value *tensor) {
  Context *cx = plan->graph->cx;
  const Tracer t = {plan, tensor, NEW_ARRAY(cx, Relation, plan->graph->value_count),
                    NEW_ARRAY(cx, Stay *, plan->buffers.count)};
  relate_values(&t);
  for (int i = 0; i < plan->steps.count; i++) note_uses(&t, plan->steps.items[i]);
  Fate fate = {tensor};
  for (int i = 0; i < plan->buffers.count; i++) {
    Stay *stay = t.stays[i];
    if (!stay) continue;
    settle(plan, stay);
    const bool is_whole =
        shape_largest_count(stay->value->shape) >= shape_largest_count(tensor->shape);
    PUSH(cx, is_whole ? &fate.wholes : &fate.bands, *stay);
  }
  return fate;
}

Fate fate_of(const Plan *plan, const Value *tensor) {
  const Fate fate = trace(plan, tensor);
  const Value *viewed = NULL;
  for (const Value *value = value_lender(tensor); value; value = value_lender(value))
    if (value->name) viewed = value;
  if (fate.wholes.count || fate.bands.count || !viewed) return fate;
  return viewed->constant ? (Fate){viewed} : trace(plan, viewed);
}

bool fate_is_in_arena(const Fate *fate) {
  for (int i = 0; i < fate->wholes.count; i++)
    if (fate->wholes.items[i].buffer->space == SPACE_ARENA) return true;
  return fate->bands.count;
}

const Value *fate_largest_band(const Fate *fate) {
  const Stays bands = fate->bands;
  const Value *largest = bands.items[0].value;
  for (int i = 1; i < bands.count; i++)
    if (value_bytes(bands.items[i].value) > value_bytes(largest)) largest = bands.items[i].value;
  return largest;
}

bool step_is_copy(const Step *step) {
  return step->kind == STEP_KERNEL && step->node->rule && !strcmp(step->node->rule, "reuse");
}

bool node_does_work_of(const Node *node, const Origin *origin) {
  for (int i = 0; i < node->origins.count; i++)
    if (node->origins.items[i] == origin) return true;
  return false;
}

// The loop of a tiled chain has the origins of all that is in it, and does none of their work.
static bool does_work(const Step *step) {
  if (step->kind != STEP_LOOP && step->kind != STEP_IF) return step->kind == STEP_KERNEL;
  return !step->node->rule || strcmp(step->node->rule, "tile") != 0;
}

static int compare_addresses(const void *left, const void *right) {
  const uintptr_t a = (uintptr_t) * (const Origin *const *)left,
                  b = (uintptr_t) * (const Origin *const *)right;
  return (a > b) - (a < b);
}

// A weight may have thousands of readers.
Steps steps_doing(const Plan *plan, Origins origins) {
  Context *cx = plan->graph->cx;
  Steps steps = {0};
  if (!origins.count) return steps;
  const size_t count = (size_t)origins.count, size = sizeof(const Origin *);
  void *sorted = pool_copy(cx, (const void *)origins.items, origins.count, size);
  qsort(sorted, count, size, compare_addresses);
  for (int i = 0; i < plan->steps.count; i++) {
    const Step *step = plan->steps.items[i];
    const Origins own = step->node->origins;
    for (int k = 0; k < own.count && does_work(step); k++) {
      if (!bsearch((const void *)&own.items[k], sorted, count, size, compare_addresses)) continue;
      PUSH(cx, &steps, step);
      break;
    }
  }
  return steps;
}

Steps steps_doing_one(const Plan *plan, const Origin *origin) {
  return steps_doing(plan, (Origins){&origin, origin != NULL});
}

static bool has_buffer(const Operand *operands, int count, const Buffer *buffer) {
  for (int i = 0; i < count; i++)
    if (operands[i].buffer == buffer) return true;
  return false;
}

Steps steps_touching(const Plan *plan, const Buffer *buffer) {
  Steps steps = {0};
  for (int i = 0; i < plan->steps.count; i++) {
    const Step *step = plan->steps.items[i];
    if (step->workspace == buffer || step->spare == buffer ||
        has_buffer(step->inputs, step->input_count, buffer) ||
        has_buffer(step->outputs, step->output_count, buffer))
      PUSH(plan->graph->cx, &steps, step);
  }
  return steps;
}
