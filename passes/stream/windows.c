#include "passes/stream/windows.h"

#include "ir/descriptor.h"
#include "passes/memory/memory.h"
#include "passes/stream/runs.h"

// Enough to tell whether a load can hide behind it.
static double rough_ns(const Speeds *speeds, const Step *step) {
  if (step->kind != STEP_KERNEL || !step->output_count) return 0;
  const Shape *shape = &step->outputs[0].value->shape;
  const double count = (double)shape_largest_count(*shape);
  if (!node_descriptor(step->node)->product)
    return speeds->step_ns + count / speeds->operations_per_ns;
  const ProductForm form = node_descriptor(step->node)->product(step->node);
  return speeds->step_ns +
         count * form.terms / (form.on_bytes ? speeds->byte_macs_per_ns : speeds->macs_per_ns);
}

// Returns the step that ends the region.
static int survey_region(Streamer *s, int opener, double times) {
  const int count = s->plan->steps.count;
  int index = opener + 1;
  for (int previous = opener; index < count; previous = index, index = s->sites[index].last + 1) {
    const Step *step = step_at(s, index);
    s->sites[index] = (Site){opener, index, previous, times};
    if (step->kind == STEP_END || step->kind == STEP_ELSE) break;
    if (step->kind == STEP_LOOP)
      s->sites[index].last = survey_region(s, index, times * likely_trips(step->node));
    if (step->kind == STEP_IF)
      s->sites[index].last = survey_region(s, survey_region(s, index, times), times);
  }
  return index;
}

static const Advance *in_bytes(Context *cx, const Advance *advance, DType type) {
  if (!advance) return NULL;
  const Advance scaled = {advance->depth, extent_mul(advance->stride, dtype_size(type)),
                          in_bytes(cx, advance->next, type)};
  return pool_copy(cx, &scaled, 1, sizeof scaled);
}

static void add_read(Streamer *s, Step *step, int slot) {
  const Operand *operand = &step->inputs[slot];
  Read read = {step, slot};
  if (!step->needs.inputs[slot].read_from_file) {
    read.window = NEW(s->cx, WeightWindow);
    *read.window =
        (WeightWindow){operand->buffer, .steps = {step->index, s->sites[step->index].last}};
    if (operand->buffer->part)
      read.window->parts = in_bytes(s->cx, operand->advance, operand->value->type);
    PUSH(s->cx, &s->windows, read.window);
  }
  PUSH(s->cx, &s->reads, read);
}

Streamer streamer_new(Plan *plan) {
  Context *cx = plan->graph->cx;
  Streamer s = {cx, plan, NEW_ARRAY(cx, Site, plan->steps.count + 1), least_live_bytes(plan)};
  survey_region(&s, TOP_LEVEL, 1);
  for (int i = 0; i < plan->steps.count; i++) {
    Step *step = step_at(&s, i);
    s.sites[i + 1].ns = s.sites[i].ns + s.sites[i].times * rough_ns(&plan->target->speeds, step);
    for (int slot = 0; step->kind == STEP_KERNEL && slot < step->input_count; slot++)
      if (step->inputs[slot].buffer && step->inputs[slot].buffer->kind == BUFFER_WEIGHT)
        add_read(&s, step, slot);
  }
  return s;
}

int window_depth(const Streamer *s, const WeightWindow *window) {
  return step_at(s, window->steps.first)->loop_depth;
}

int64_t window_bytes(const Streamer *s, const WeightWindow *window) {
  int64_t bytes = window->weight->size;
  for (const Advance *a = window->parts; a && a->depth < window_depth(s, window); a = a->next)
    bytes = extent_number(a->stride);
  return bytes;
}

int64_t window_room(const Streamer *s, const WeightWindow *window) {
  return round_up(window_bytes(s, window), s->plan->target->alignment);
}

Profile profile_with_windows(const Streamer *s) {
  Profile profile = profile_new(s->cx, s->live, s->plan->steps.count);
  for (int i = 0; i < s->windows.count; i++) {
    const WeightWindow *window = s->windows.items[i];
    if (window_is_used(window))
      profile_add(&profile, window->steps.first, window->steps.last, window_room(s, window));
  }
  return profile;
}

double copying_ns(const Streamer *s, const WeightWindow *window) {
  const Speeds *speeds = &s->plan->target->speeds;
  return s->sites[window->steps.first].times *
         (speeds->load_ns + (double)window_bytes(s, window) / speeds->streamed_bytes_per_ns);
}
