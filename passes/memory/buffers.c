// A plan's buffers: their names, and their lifetimes, which follow from the steps that touch them.
#include "passes/memory/memory.h"

#include "ir/liveness.h"

Table plan_names(const Plan *plan) {
  Table names = {0};
  for (int i = 0; i < plan->buffers.count; i++)
    table_claim(plan->graph->cx, &names, plan->buffers.items[i]->name, '#');
  return names;
}

static Category first_category(const Plan *plan, const Buffer *buffer) {
  switch (buffer->kind) {
  case BUFFER_ACTIVATION:
  case BUFFER_STATE: return CATEGORY_ACTIVATIONS;
  case BUFFER_WORKSPACE:
  case BUFFER_SPARE: return CATEGORY_WORKSPACE;
  case BUFFER_STAGING:
  case BUFFER_WEIGHT: return CATEGORY_WEIGHTS;
  case BUFFER_INPUT:
  case BUFFER_OUTPUT: break;
  }
  const GraphState *state = buffer->kind == BUFFER_INPUT
                                ? graph_state_of_input(plan->graph, buffer->port)
                                : graph_state_of_result(plan->graph, buffer->port);
  if (!state || state->role == STATE_CARRIED) return CATEGORY_IO;
  return state->role == STATE_WEIGHT || state->role == STATE_STATISTIC ? CATEGORY_WEIGHTS
                                                                       : CATEGORY_OPTIMIZER;
}

// Of a buffer outside the arena: the sum that it belongs to.
static int64_t *sum_for(Plan *plan, const Buffer *buffer) {
  if (buffer->space == SPACE_WEIGHTS) return &plan->weight_bytes;
  if (buffer->category == CATEGORY_IO) return &plan->io_bytes;
  return buffer->category == CATEGORY_WEIGHTS ? &plan->trained_bytes : &plan->optimizer_bytes;
}

Buffer *plan_add_buffer(Plan *plan, Table *names, Buffer buffer) {
  Context *cx = plan->graph->cx;
  const int64_t padded = round_up(buffer.size, plan->target->alignment);
  buffer.id = plan->buffers.count;
  buffer.category = first_category(plan, &buffer);
  if (!buffer.used) buffer.used = buffer.size;
  buffer.name = table_claim(cx, names, buffer.name, '#');
  if (buffer.space == SPACE_ARENA) {
    buffer.size = padded;
  } else {
    const int64_t end = buffer.space == SPACE_IO ? plan_port_bytes(plan) : plan->weight_bytes;
    buffer.offset = round_up(end, plan->target->alignment);
    *sum_for(plan, &buffer) += checked_add(cx, buffer.offset, buffer.size) - end;
  }
  PUSH(cx, &plan->buffers, pool_copy(cx, &buffer, 1, sizeof buffer));
  return plan->buffers.items[buffer.id];
}

static void touch_operands(Liveness *liveness, const Step *step) {
  for (int i = 0; i < step->input_count; i++)
    if (step->inputs[i].buffer) liveness_read(liveness, step->inputs[i].buffer->id);
  for (int i = 0; i < step->output_count; i++)
    if (step->outputs[i].buffer) liveness_touch(liveness, step->outputs[i].buffer->id);
}

static void walk_steps(Liveness *liveness, const Plan *plan) {
  VECTOR(const Step *) loops = {0};
  for (int i = 0; i < plan->steps.count; i++) {
    const Step *step = plan->steps.items[i];
    if (step->kind == STEP_LOOP) {
      liveness_enter_loop(liveness);
      PUSH(liveness->cx, &loops, step);
    } else if (step->kind == STEP_END && node_is_loop(step->node) && loops.count) {
      liveness_leave_loop(liveness);
      step = loops.items[--loops.count]; // whose condition is read again
    } else {
      liveness_advance(liveness);
    }
    touch_operands(liveness, step);
  }
}

void compute_lifetimes(Plan *plan) {
  Liveness liveness = liveness_new(plan->graph->cx, plan->buffers.count);
  walk_steps(&liveness, plan);
  const Lifetime whole_run = {0, (int)max_i64(plan->steps.count - 1, 0)};
  for (int i = 0; i < plan->buffers.count; i++) {
    Buffer *buffer = plan->buffers.items[i];
    const bool follows_steps = buffer->space == SPACE_ARENA && buffer != plan->late_sizes;
    const Lifetime life = follows_steps ? liveness_of(&liveness, i) : whole_run;
    buffer->first = life.first;
    buffer->last = life.last;
  }
}
