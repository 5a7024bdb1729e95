// Checks a finished Plan. It shares no code with the passes that made it, so that one mistake
// cannot both cause an overlap and hide it.
//
// Buffers lie at fixed places, but an operand's place within its buffer may be a formula. That it
// stays inside is proved from the formulas' bounds where they allow. They know nothing of
// requirements, nor that an empty tensor may lie anywhere, so what they leave open is tested at
// sample sizes, and only a real overrun is reported.
#include "ir/plan.h"

#include "ir/plan_samples.h"
#include "ir/varying.h"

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

// What is known of the sizes at some step.
typedef struct {
  const Step *opener; // of the innermost loop or if, or NULL
  Samples samples;    // those that meet every requirement tested so far
  int measured;       // how many of Walk.measured are in scope
} Scope;

typedef struct {
  Context *cx;
  const Step *step;
  Scope scope;
  VECTOR(Scope) outer;
  SymbolList measured;
  Extents trips; // by loop depth
} Walk;

static void verify_alive(const Walk *walk, const Buffer *buffer) {
  if (buffer && (walk->step->index < buffer->first || walk->step->index > buffer->last))
    fail(walk->cx, "step %d uses the buffer %s outside its lifetime", walk->step->index,
         buffer->name);
}

static bool is_known(const Walk *walk, const Symbol *symbol) {
  if (symbol->kind == SYMBOL_TRIP) return walk->trips.count > 0;
  for (int i = 0; i < walk->scope.measured; i++)
    if (walk->measured.items[i] == symbol) return true;
  return symbol->kind == SYMBOL_DIMENSION;
}

static void verify_known(const Walk *walk, SymbolList symbols) {
  for (int i = 0; i < symbols.count; i++)
    if (!is_known(walk, symbols.items[i]))
      fail(walk->cx, "step %d uses the size %s before it is known", walk->step->index,
           symbols.items[i]->label);
}

static SymbolList operand_symbols(Context *cx, const Operand *operand) {
  SymbolList symbols = {0};
  extent_collect_symbols(cx, operand->layout.offset, &symbols);
  for (int axis = 0; axis < operand->layout.shape.rank; axis++) {
    extent_collect_symbols(cx, operand->layout.shape.dims[axis], &symbols);
    extent_collect_symbols(cx, operand->layout.strides[axis], &symbols);
  }
  for (const Advance *advance = operand->advance; advance; advance = advance->next)
    extent_collect_symbols(cx, advance->stride, &symbols);
  return symbols;
}

// The caller's buffers hold just their tensors.
static Extent room_in(const Buffer *buffer) {
  if (buffer->space != SPACE_IO) return buffer->used;
  return extent_mul(shape_count(buffer->value->shape), dtype_size(buffer->value->type));
}

typedef struct {
  const Walk *walk;
  const Operand *operand;
  const RunSizes *run; // NULL for all runs at once
  bool holds;
} Claim;

static Extent as_claimed(const Claim *claim, Extent extent) {
  return claim->run ? extent_at(extent, *claim->run) : extent;
}

static int element_bytes(const Operand *operand) {
  return operand->value ? dtype_size(operand->value->type) : 1;
}

// The last trip on which the operand is somewhere new.
static Extent last_move(const Walk *walk, const Advance *advance) {
  const Step *step = walk->step;
  const bool skips_last = step->ahead_in && advance->depth == step->loop_depth - 1;
  return advance->alternates ? 1 : extent_sub(walk->trips.items[advance->depth], 1 + skips_last);
}

// That the operand lies within its buffer. In one run, the outermost loop is on one trip.
static void judge(Context *cx, void *argument) {
  (void)cx;
  Claim *claim = argument;
  const Operand *operand = claim->operand;
  const Layout layout = claim->run ? layout_at(&operand->layout, *claim->run) : operand->layout;
  for (int axis = 0; axis < layout.shape.rank; axis++)
    if (extent_least(layout.shape.dims[axis]) < 0) return;
  Extent first, end;
  layout_span(&layout, &first, &end);
  for (const Advance *advance = operand->advance; advance; advance = advance->next) {
    const Extent stride = as_claimed(claim, advance->stride);
    if (claim->run && advance->depth == 0 && operand->value && !advance->alternates) {
      first = extent_mul_add(stride, claim->run->trip, first);
      end = extent_mul_add(stride, claim->run->trip, end);
    } else {
      Extent *side = stride_is_negative(stride) ? &first : &end;
      *side = extent_mul_add(stride, as_claimed(claim, last_move(claim->walk, advance)), *side);
    }
  }
  end = extent_mul(end, element_bytes(operand));
  claim->holds = shape_count(layout.shape) == 0 ||
                 (extent_at_most(0, first) && extent_at_most(end, operand->buffer->size) &&
                  extent_at_most(end, as_claimed(claim, room_in(operand->buffer))));
}

// A formula that grows too intricate is merely no proof.
static bool is_proved_within(const Walk *walk, const Operand *operand) {
  Claim claim = {walk, operand};
  return context_try(walk->cx, judge, &claim) == STATUS_OK && claim.holds;
}

// No step runs in a loop without trips, nor a kernel whose outputs are all empty.
static bool step_runs(const Walk *walk, RunSizes run) {
  for (int depth = 0; depth < walk->trips.count; depth++)
    if (extent_at(walk->trips.items[depth], run) <= (depth ? 0 : run.trip)) return false;
  const Step *step = walk->step;
  for (int i = 0; i < step->output_count; i++)
    if (shape_count(shape_at(step->outputs[i].layout.shape, run)) != 0) return true;
  return step->output_count == 0;
}

// The trips that differ from the rest lie at a loop's two ends, so each sample tries others there.
static bool is_within_at_sample(const Walk *walk, const Operand *operand, int sample) {
  RunSizes run = {walk->scope.samples.items[sample]};
  const int64_t last = walk->trips.count ? extent_at(walk->trips.items[0], run) - 1 : 0;
  const int64_t inward = last > 0 ? (sample + 1) % last : 0;
  const int64_t trips[] = {0, last, inward, last - inward};
  for (int i = 0; i < (last > 0 ? COUNT_OF(trips) : 1); i++) {
    run.trip = trips[i];
    Claim claim = {walk, operand, &run};
    judge(walk->cx, &claim);
    if (!claim.holds && step_runs(walk, run)) return false;
  }
  return true;
}

// A packed operand's layout says nothing of its bytes.
static Operand as_bytes(Context *cx, const Operand *packed) {
  Operand bytes = {NULL, packed->buffer, layout_row_major(SHAPE(packed->buffer->part_bytes))};
  for (const Advance *advance = packed->advance; advance; advance = advance->next) {
    const Advance scaled = {advance->depth, extent_mul(advance->stride, element_bytes(packed)),
                            bytes.advance, advance->alternates};
    bytes.advance = pool_copy(cx, &scaled, 1, sizeof scaled);
  }
  return bytes;
}

static void verify_operand(const Walk *walk, const Operand *operand, bool written) {
  const Buffer *buffer = operand->buffer;
  if (!buffer) return;
  verify_alive(walk, buffer);
  if (written && (buffer->kind == BUFFER_WEIGHT || buffer->kind == BUFFER_INPUT))
    fail(walk->cx, "step %d writes to the %s %s", walk->step->index, buffer_kind_name(buffer->kind),
         buffer->name);
  for (const Advance *advance = operand->advance; advance; advance = advance->next)
    if (advance->depth >= walk->trips.count)
      fail(walk->cx, "step %d follows a loop that it is not in", walk->step->index);
  if (buffer->packer && operand->value) {
    const Operand bytes = as_bytes(walk->cx, operand);
    verify_operand(walk, &bytes, written);
    return;
  }
  verify_known(walk, operand_symbols(walk->cx, operand));
  if (is_proved_within(walk, operand)) return;
  for (int sample = 0; sample < walk->scope.samples.count; sample++)
    if (!is_within_at_sample(walk, operand, sample))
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

static void assume(Walk *walk, Requirements requirements) {
  walk->scope.samples = samples_meeting(walk->cx, walk->scope.samples, requirements);
}

static void pass_measure(Walk *walk, const Node *measure) {
  const Symbol *symbol = node_measures(measure);
  walk->measured.count = walk->scope.measured++;
  PUSH(walk->cx, &walk->measured, symbol);
  assume(walk, (Requirements){&(Requirement){symbol->extent, symbol->ceiling}, 1});
  assume(walk, requirements_due(walk->cx, measure->parent, measure));
}

static void enter_region(Walk *walk, const Step *opener, int region) {
  PUSH(walk->cx, &walk->outer, walk->scope);
  walk->scope.opener = opener;
  assume(walk, requirements_due(walk->cx, opener->node->regions[region], NULL));
}

static const Step *leave_region(Walk *walk) {
  const Step *opener = walk->scope.opener;
  if (!opener) fail(walk->cx, "step %d ends nothing", walk->step->index);
  walk->scope = walk->outer.items[--walk->outer.count];
  return opener;
}

static void pass_step(Walk *walk, const Plan *plan) {
  const Step *step = walk->step;
  if (step->kind == STEP_KERNEL && node_measures(step->node)) pass_measure(walk, step->node);
  if (step->kind == STEP_LOOP || step->kind == STEP_IF) enter_region(walk, step, 0);
  if (step->kind == STEP_LOOP) PUSH(walk->cx, &walk->trips, step->node->as.loop.trips);
  if (step->kind == STEP_ELSE) enter_region(walk, leave_region(walk), 1);
  if (step->kind != STEP_END) return;
  const Step *opener = leave_region(walk);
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
  verify_space(plan, SPACE_IO, plan_port_bytes(plan));
  Walk walk = {cx, .scope.samples = samples_draw(plan->graph)};
  assume(&walk, requirements_due(cx, plan->graph->body, NULL));
  for (int index = 0; index < plan->steps.count; index++) {
    const Step *step = walk.step = plan->steps.items[index];
    if (step->kind != STEP_LOAD) verify_known(&walk, node_symbols(cx, step->node));
    for (int i = 0; i < step->input_count; i++) verify_operand(&walk, &step->inputs[i], false);
    for (int i = 0; i < step->output_count; i++) verify_operand(&walk, &step->outputs[i], true);
    verify_alive(&walk, step->workspace);
    verify_alive(&walk, step->spare);
    if (step_scratch_bytes(step) < step->needs.least_workspace ||
        (step->workspace && step->spare &&
         step->spare->offset != step->workspace->offset + step->workspace->size))
      fail(cx, "step %d lacks its workspace", index);
    pass_step(&walk, plan);
  }
  if (walk.scope.opener) fail(cx, "step %d has no end", walk.scope.opener->index);
  cx->place = place;
}
