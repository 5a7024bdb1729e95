// A plan's buffers: their names, and their lifetimes, which follow from the steps that touch them.
#include "passes/memory/memory.h"

Table plan_names(const Plan *plan) {
  Table names = {0};
  for (int i = 0; i < plan->buffers.count; i++)
    table_claim(plan->graph->cx, &names, plan->buffers.items[i]->name, '#');
  return names;
}

Buffer *plan_add_buffer(Plan *plan, Table *names, Buffer buffer) {
  Context *cx = plan->graph->cx;
  const int64_t padded = round_up(buffer.size, plan->target->alignment);
  buffer.id = plan->buffers.count;
  buffer.name = table_claim(cx, names, buffer.name, '#');
  if (buffer.space == SPACE_ARENA) {
    buffer.size = padded;
  } else {
    int64_t *end = buffer.space == SPACE_IO ? &plan->io_bytes : &plan->weight_bytes;
    buffer.offset = round_up(*end, plan->target->alignment);
    *end = checked_add(cx, buffer.offset, buffer.size);
  }
  PUSH(cx, &plan->buffers, pool_copy(cx, &buffer, 1, sizeof buffer));
  return plan->buffers.items[buffer.id];
}

// Makes the buffers of a step live from `first` to `last`, or only those that already reach past
// them.
static void keep_alive(const Step *step, int first, int last, bool unless_within) {
  for (int i = 0; i < step->input_count + step->output_count; i++) {
    Buffer *buffer =
        (i < step->input_count ? step->inputs[i] : step->outputs[i - step->input_count]).buffer;
    if (!buffer || (unless_within && buffer->first > first && buffer->last < last)) continue;
    buffer->first = (int)min_i64(buffer->first, first);
    buffer->last = (int)max_i64(buffer->last, last);
  }
}

// A buffer that is touched both inside and outside a loop has to last through all of it.
void compute_lifetimes(Plan *plan) {
  Context *cx = plan->graph->cx;
  for (int i = 0; i < plan->buffers.count; i++) {
    plan->buffers.items[i]->first = INT32_MAX;
    plan->buffers.items[i]->last = 0;
  }
  Step *const *steps = plan->steps.items;
  for (int i = 0; i < plan->steps.count; i++) keep_alive(steps[i], i, i, false);
  VECTOR(int) loops = {0};
  for (int i = 0; i < plan->steps.count; i++) {
    if (steps[i]->kind == STEP_LOOP) PUSH(cx, &loops, i);
    if (steps[i]->kind != STEP_END || !node_is_loop(steps[i]->node) || loops.count == 0) continue;
    const int begin = loops.items[--loops.count];
    for (int inner = begin; inner < i; inner++) keep_alive(steps[inner], begin, i, true);
  }
  for (int i = 0; i < plan->buffers.count; i++) {
    Buffer *buffer = plan->buffers.items[i];
    if (buffer->space == SPACE_ARENA) continue;
    buffer->first = 0;
    buffer->last = (int)max_i64(plan->steps.count - 1, 0);
  }
}
