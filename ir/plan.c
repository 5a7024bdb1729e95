#include "ir/plan.h"

#include "ir/liveness.h"

#include <stdlib.h>

int64_t step_scratch_offset(const Step *step) {
  return step->workspace ? step->workspace->offset : step->spare ? step->spare->offset : 0;
}

int64_t step_scratch_bytes(const Step *step) {
  return (step->workspace ? step->workspace->size : 0) + (step->spare ? step->spare->size : 0);
}

const char *step_title(Context *cx, const Step *step) {
  const char *title = node_title(cx, step->node);
  return step->node->phase == PHASE_BACKWARD ? pool_format(cx, "gradient of %s", title) : title;
}

const char *step_module(const Step *step) { return node_module(step->node); }

const char *space_name(Space space) {
  static const char *const names[] = {
      [SPACE_ARENA] = "arena", [SPACE_WEIGHTS] = "weights", [SPACE_IO] = "io"};
  return names[space];
}

const char *buffer_kind_name(BufferKind kind) {
  static const char *const names[] = {
      [BUFFER_ACTIVATION] = "activation", [BUFFER_STATE] = "state",
      [BUFFER_WORKSPACE] = "workspace",   [BUFFER_SPARE] = "spare",
      [BUFFER_STAGING] = "window",        [BUFFER_WEIGHT] = "weight",
      [BUFFER_INPUT] = "input",           [BUFFER_OUTPUT] = "output",
  };
  return names[kind];
}

static void fill_part(const Plan *plan, const Buffer *buffer, Tensor elements, void *zeroed_out) {
  Context *cx = plan->graph->cx;
  const PoolMark mark = pool_mark(cx);
  const Step *packer = buffer->packer;
  if (packer) {
    StandIn room;
    const Node *node = node_stand_in(packer->node, &room);
    if (buffer->part) room.tensors[buffer->packed_slot] = elements;
    packer->kernel->pack(cx, plan->target, node, buffer->packed_slot, zeroed_out);
  } else {
    tensor_copy(tensor_wrap(cx, elements.type, elements.layout.shape, zeroed_out), &elements);
  }
  pool_rewind(cx, mark);
}

void plan_fill_weight(const Plan *plan, const Buffer *buffer, void *zeroed_out) {
  if (!buffer->part) fill_part(plan, buffer, *buffer->constant, zeroed_out);
  for (int64_t i = 0; buffer->part && i < part_count(buffer->part); i++)
    fill_part(plan, buffer, part_numbered(buffer->part, i, *buffer->constant),
              (char *)zeroed_out + i * buffer->part_bytes);
}

static bool counts_as_live(const Buffer *buffer) {
  return buffer->space == SPACE_ARENA && buffer->kind != BUFFER_SPARE;
}

int64_t *plan_live_bytes(const Plan *plan) {
  Context *cx = plan->graph->cx;
  int64_t *live = NEW_ARRAY(cx, int64_t, plan->steps.count + 1);
  for (int i = 0; i < plan->buffers.count; i++) {
    const Buffer *buffer = plan->buffers.items[i];
    if (counts_as_live(buffer))
      tally_add(cx, live, (Lifetime){buffer->first, buffer->last}, buffer->size);
  }
  tally_finish(cx, live, plan->steps.count);
  return live;
}

int64_t plan_state_bytes(const Plan *plan) {
  const Graph *graph = plan->graph;
  int64_t end = 0;
  for (int i = 0; i < graph->states.count; i++)
    end = round_up(end, plan->target->alignment) +
          value_bytes(graph->body->parameters.items[graph->states.items[i].input]);
  return end;
}

int64_t plan_port_bytes(const Plan *plan) {
  return plan->io_bytes + plan->trained_bytes + plan->optimizer_bytes;
}

int64_t plan_total_bytes(const Plan *plan) {
  Context *cx = plan->graph->cx;
  return checked_add(cx, checked_add(cx, plan->arena_bytes, plan->resident_bytes),
                     checked_add(cx, plan_port_bytes(plan), plan->reserved_bytes));
}

const char *category_name(Category category) {
  static const char *const names[] = {
      [CATEGORY_WEIGHTS] = "weights",
      [CATEGORY_OPTIMIZER] = "optimizer",
      [CATEGORY_ACTIVATIONS] = "activations",
      [CATEGORY_WEIGHT_GRADIENTS] = "weight_gradients",
      [CATEGORY_ACTIVATION_GRADIENTS] = "activation_gradients",
      [CATEGORY_WORKSPACE] = "workspace",
      [CATEGORY_IO] = "io",
  };
  return names[category];
}

const char *phase_name(Phase phase) {
  static const char *const names[] = {
      [PHASE_FORWARD] = "forward", [PHASE_BACKWARD] = "backward", [PHASE_UPDATE] = "update"};
  return names[phase];
}

Category buffer_category_at(const Buffer *buffer, int step) {
  for (int i = buffer->meanings.count - 1; i >= 0; i--)
    if (buffer->meanings.items[i].from <= step) return buffer->meanings.items[i].category;
  return buffer->category;
}

CategoryBytes *plan_category_bytes(const Plan *plan) {
  CategoryBytes *bytes = NEW_ARRAY(plan->graph->cx, CategoryBytes, plan->steps.count + 1);
  bytes[0] = (CategoryBytes){{[CATEGORY_WEIGHTS] = plan->resident_bytes + plan->trained_bytes,
                              [CATEGORY_OPTIMIZER] = plan->optimizer_bytes,
                              [CATEGORY_IO] = plan->io_bytes}};
  for (int i = 0; i < plan->buffers.count; i++) {
    const Buffer *buffer = plan->buffers.items[i];
    if (!counts_as_live(buffer)) continue;
    Meaning now = {buffer->first, buffer->category};
    for (int k = 0; k <= buffer->meanings.count; k++) {
      const Meaning next =
          k < buffer->meanings.count ? buffer->meanings.items[k] : (Meaning){buffer->last + 1};
      bytes[now.from].of[now.category] += buffer->size;
      bytes[next.from].of[now.category] -= buffer->size;
      now = next;
    }
  }
  for (int step = 1; step < plan->steps.count; step++)
    for (Category category = 0; category < CATEGORY_COUNT; category++)
      bytes[step].of[category] += bytes[step - 1].of[category];
  return bytes;
}

static int compare_sizes(const void *left, const void *right) {
  const Buffer *a = *(Buffer *const *)left, *b = *(Buffer *const *)right;
  return a->size != b->size ? (a->size < b->size) - (a->size > b->size) : a->id - b->id;
}

Buffers plan_live_buffers(const Plan *plan, int step) {
  Buffers live = {0};
  for (int i = 0; i < plan->buffers.count; i++) {
    Buffer *buffer = plan->buffers.items[i];
    if (counts_as_live(buffer) && buffer->first <= step && step <= buffer->last)
      PUSH(plan->graph->cx, &live, buffer);
  }
  if (live.count) qsort(live.items, (size_t)live.count, sizeof(Buffer *), compare_sizes);
  return live;
}

static void print_operand(const char *access, const Operand *operand, Text *out) {
  if (!operand->buffer) return;
  const Layout *layout = &operand->layout;
  Text moves = text_new(out->cx);
  for (const Advance *a = operand->advance; a; a = a->next)
    text_print(&moves, a->alternates ? " + %s * (trip%d %% 2)" : " + %s * trip%d",
               extent_text(out->cx, a->stride), a->depth);
  text_line(out, "  %-7s b%d + %s%s %s%s strides=%s", access, operand->buffer->id,
            extent_text(out->cx, layout->offset), text_string(&moves),
            operand->value ? dtype_name(operand->value->type) : "bytes",
            shape_text(out->cx, layout->shape), strides_text(out->cx, layout));
}

static void print_step(const Step *step, Text *out) {
  const char *title = quote_for_terminal(out->cx, step_title(out->cx, step));
  switch (step->kind) {
  case STEP_KERNEL: text_line(out, "%d: %s  ; %s", step->index, step->kernel->name, title); break;
  case STEP_LOAD:
    text_line(out, "%d: load%s  ; %s", step->index,
              step->ahead_in       ? " for the next trip"
              : step->is_immediate ? " now"
                                   : "",
              title);
    break;
  case STEP_LOOP:
    text_line(out, "%d: loop %s  ; %s {", step->index,
              extent_text(out->cx, step->node->as.loop.trips), title);
    break;
  case STEP_IF: text_line(out, "%d: if  ; %s {", step->index, title); break;
  case STEP_ELSE: text_line(out, "} %d: else {", step->index); break;
  case STEP_END: text_line(out, "} %d: end", step->index); break;
  }
  for (int i = 0; i < step->input_count; i++) print_operand("read", &step->inputs[i], out);
  for (int i = 0; i < step->output_count; i++) print_operand("write", &step->outputs[i], out);
  if (step_scratch_bytes(step))
    text_line(out, "  scratch %lld bytes", (long long)step_scratch_bytes(step));
}

void plan_print(const Plan *plan, Text *out) {
  text_line(out, "plan arena=%lld live_peak=%lld {", (long long)plan->arena_bytes,
            (long long)plan->live_peak_bytes);
  for (int i = 0; i < plan->buffers.count; i++) {
    const Buffer *b = plan->buffers.items[i];
    text_line(out, "b%d %s %s offset=%lld size=%lld steps=%d..%d", b->id, buffer_kind_name(b->kind),
              quote_for_c(out->cx, b->name), (long long)b->offset, (long long)b->size, b->first,
              b->last);
  }
  for (int i = 0; i < plan->steps.count; i++) print_step(plan->steps.items[i], out);
  text_line(out, "}");
}
