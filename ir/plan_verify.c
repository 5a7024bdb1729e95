// Checks a finished Plan. It shares no code with the passes that made it, so that one mistake
// cannot both cause an overlap and hide it.
#include "ir/plan.h"

#include <stdlib.h>
#include <string.h>

static int compare_births(const void *left, const void *right) {
  const Buffer *a = *(const Buffer *const *)left, *b = *(const Buffer *const *)right;
  return a->first != b->first ? a->first - b->first : a->id - b->id;
}

// Buffers are painted onto the space in order of birth. What shows is a sorted list of stretches,
// each with the buffer that came last, and a newcomer may cover only those that have died.
typedef struct {
  int64_t begin, end;
  const Buffer *buffer;
} Stretch;

static int first_ending_after(const Stretch *shown, int count, int64_t offset) {
  int low = 0;
  while (low < count) {
    const int middle = low + (count - low) / 2;
    if (shown[middle].end <= offset)
      low = middle + 1;
    else
      count = middle;
  }
  return low;
}

static void verify_space(const Plan *plan, Space space, int64_t size) {
  Context *cx = plan->graph->cx;
  VECTOR(const Buffer *) buffers = {0};
  for (int i = 0; i < plan->buffers.count; i++)
    if (plan->buffers.items[i]->space == space && plan->buffers.items[i]->size)
      PUSH(cx, &buffers, plan->buffers.items[i]);
  if (buffers.count) qsort(buffers.items, (size_t)buffers.count, sizeof(Buffer *), compare_births);

  Stretch *shown = NEW_ARRAY(cx, Stretch, buffers.count);
  for (int i = 0, count = 0; i < buffers.count; i++) {
    const Buffer *born = buffers.items[i];
    const Stretch stretch = {born->offset, born->offset + born->size, born};
    if (stretch.begin < 0 || stretch.end > size || stretch.begin % plan->target->alignment ||
        born->first > born->last)
      fail(cx, "the buffer %s is misplaced in the %s", born->name, space_name(space));
    const int from = first_ending_after(shown, count, stretch.begin);
    int to = from;
    for (; to < count && shown[to].begin < stretch.end; to++)
      if (space != SPACE_ARENA || shown[to].buffer->last >= born->first)
        fail(cx, "the buffers %s and %s overlap at step %d", shown[to].buffer->name, born->name,
             born->first);
    memmove(shown + from + 1, shown + to, (size_t)(count - to) * sizeof *shown);
    shown[from] = stretch;
    count += from + 1 - to;
  }
}

typedef struct {
  Context *cx;
  const Step *step;
  VECTOR(const Step *) open; // the loops and ifs around it
  Extents trips;             // by loop depth
} Walk;

static void verify_alive(const Walk *walk, const Buffer *buffer) {
  if (buffer && (walk->step->index < buffer->first || walk->step->index > buffer->last))
    fail(walk->cx, "step %d uses the buffer %s outside its lifetime", walk->step->index,
         buffer->name);
}

static void verify_operand(const Walk *walk, const Operand *operand, bool written) {
  const Buffer *buffer = operand->buffer;
  if (!buffer) return;
  verify_alive(walk, buffer);
  if (written && (buffer->kind == BUFFER_WEIGHT || buffer->kind == BUFFER_INPUT))
    fail(walk->cx, "step %d writes to the %s %s", walk->step->index, buffer_kind_name(buffer->kind),
         buffer->name);
  if (buffer->packer || !operand->value) return;
  Extent first, end;
  layout_span(&operand->layout, &first, &end);
  for (const Advance *advance = operand->advance; advance; advance = advance->next) {
    if (advance->depth >= walk->trips.count)
      fail(walk->cx, "step %d follows a loop that it is not in", walk->step->index);
    Extent *side = stride_is_negative(advance->stride) ? &first : &end;
    *side =
        extent_mul_add(advance->stride, extent_sub(walk->trips.items[advance->depth], 1), *side);
  }
  if (extent_below(first, 0) ||
      extent_below(buffer->size, extent_mul(end, dtype_size(operand->value->type))))
    fail(walk->cx, "step %d reaches outside the buffer %s", walk->step->index, buffer->name);
}

// What was alive when a loop began and is used inside must survive every trip.
static void verify_survivors(const Walk *walk, const Plan *plan, const Step *loop) {
  const int end = walk->step->index;
  for (int index = loop->index; index < end; index++) {
    const Step *step = plan->steps.items[index];
    for (int i = 0; i < step->input_count; i++) {
      const Buffer *buffer = step->inputs[i].buffer;
      if (buffer && buffer->first <= loop->index && buffer->last < end)
        fail(walk->cx, "the buffer %s dies inside the loop of step %d", buffer->name, loop->index);
    }
  }
}

static void verify_nesting(Walk *walk, const Plan *plan) {
  const Step *step = walk->step;
  if (step->kind == STEP_LOOP || step->kind == STEP_IF) PUSH(walk->cx, &walk->open, step);
  if (step->kind == STEP_LOOP) PUSH(walk->cx, &walk->trips, step->node->as.loop.trips);
  if (step->kind != STEP_END) return;
  if (walk->open.count == 0) fail(walk->cx, "step %d ends nothing", step->index);
  const Step *opener = walk->open.items[--walk->open.count];
  if (opener->kind != STEP_LOOP) return;
  walk->trips.count--;
  verify_survivors(walk, plan, opener);
}

void plan_verify(const Plan *plan) {
  Context *cx = plan->graph->cx;
  const char *const place = cx->place;
  cx->place = "internal error in the plan";
  verify_space(plan, SPACE_ARENA, plan->arena_bytes);
  verify_space(plan, SPACE_WEIGHTS, plan->weight_bytes);
  verify_space(plan, SPACE_IO, plan->io_bytes);
  Walk walk = {cx};
  for (int index = 0; index < plan->steps.count; index++) {
    const Step *step = walk.step = plan->steps.items[index];
    for (int i = 0; i < step->input_count; i++) verify_operand(&walk, &step->inputs[i], false);
    for (int i = 0; i < step->output_count; i++) verify_operand(&walk, &step->outputs[i], true);
    verify_alive(&walk, step->workspace);
    verify_alive(&walk, step->spare);
    if (step_scratch_bytes(step) < step->needs.least_workspace ||
        (step->workspace && step->spare &&
         step->spare->offset != step->workspace->offset + step->workspace->size))
      fail(cx, "step %d lacks its workspace", index);
    verify_nesting(&walk, plan);
  }
  if (walk.open.count) fail(cx, "step %d has no end", walk.open.items[0]->index);
  cx->place = place;
}
