// Writes a timetable into the plan. A load step waits for the loads before it and then starts its
// own. So the one before a kernel both ensures that kernel's weights and starts on the next one's.
#include "passes/memory/memory.h"
#include "passes/stream/windows.h"

typedef struct {
  const Streamer *s;
  const Load *loads;
  Table names;
  VECTOR(Step *) steps;
} Writer;

typedef VECTOR(Operand) Operands;
typedef struct {
  Operands from, to;
} Copies;

static const Advance *advance_new(Context *cx, Advance advance) {
  return pool_copy(cx, &advance, 1, sizeof advance);
}

// Those of the loops at depths from `least` to before `end`.
static const Advance *advances_between(Context *cx, const Advance *all, int least, int end) {
  if (!all || all->depth >= end) return NULL;
  const Advance *rest = advances_between(cx, all->next, least, end);
  return all->depth < least ? rest : advance_new(cx, (Advance){all->depth, all->stride, rest});
}

static Buffer *add_window_buffer(Writer *w, const WeightWindow *window, const Step *reader) {
  const Load *load = &w->loads[window->steps.first];
  Buffer buffer = *window->weight;
  buffer.name = pool_format(w->s->cx, "%s:window", buffer.name);
  buffer.kind = BUFFER_STAGING;
  buffer.space = SPACE_ARENA;
  buffer.streamed = false;
  buffer.module = step_module(reader);
  buffer.size = window_bytes(w->s, window);
  if (window_alternates(load, window)) buffer.size += window_room(w->s, window);
  buffer.used = buffer.size;
  return plan_add_buffer(w->s->plan, &w->names, buffer);
}

// Of its moves from part to part, the load now makes those of the loops around it.
static void read_from_window(Writer *w, const Read *read) {
  Context *cx = w->s->cx;
  WeightWindow *window = read->window;
  Operand *operand = &read->step->inputs[read->slot];
  const int depth = window_depth(w->s, window);
  if (!window->buffer) window->buffer = add_window_buffer(w, window, read->step);
  operand->buffer = window->buffer;
  if (window->weight->part)
    operand->advance = advances_between(cx, operand->advance, depth, INT32_MAX);
  if (!window_alternates(&w->loads[window->steps.first], window)) return;
  const int64_t half = window_room(w->s, window) / dtype_size(operand->value->type);
  operand->advance =
      advance_new(cx, (Advance){depth - 1, half, operand->advance, .alternates = true});
}

// For a load that runs a trip ahead, these are the first trip's.
static void add_copies(const Writer *w, const Load *load, Copies *copies) {
  Context *cx = w->s->cx;
  for (int i = 0; i < load->windows.count; i++) {
    const WeightWindow *window = load->windows.items[i];
    const int depth = window_depth(w->s, window) - (load->pipeline != TOP_LEVEL);
    const Layout bytes = layout_row_major(SHAPE(window_bytes(w->s, window)));
    PUSH(cx, &copies->from,
         (Operand){NULL, window->weight, bytes, advances_between(cx, window->parts, 0, depth)});
    PUSH(cx, &copies->to, (Operand){NULL, window->buffer, bytes});
  }
}

static void add_load_step(Writer *w, const Step *before, const Node *reader, Copies copies) {
  Step *load = NEW(w->s->cx, Step);
  *load = (Step){.kind = STEP_LOAD,
                 .loop_depth = before->loop_depth,
                 .node = reader,
                 .inputs = copies.from.items,
                 .outputs = copies.to.items,
                 .input_count = copies.from.count,
                 .output_count = copies.to.count};
  PUSH(w->s->cx, &w->steps, load);
}

static void start_load(Writer *w, const Step *before, const Load *load) {
  Copies copies = {0};
  for (const Load *part = load; part; part = part->lead) add_copies(w, part, &copies);
  add_load_step(w, before, step_at(w->s, (int)(load - w->loads))->node, copies);
}

static void start_next_trip(Writer *w, const Step *before, const Load *load) {
  Context *cx = w->s->cx;
  const Step *loop = step_at(w->s, load->pipeline);
  const int depth = loop->loop_depth;
  Copies copies = {0};
  add_copies(w, load, &copies);
  for (int i = 0; i < load->windows.count; i++) {
    const WeightWindow *window = load->windows.items[i];
    const Advance *own = advances_between(cx, window->parts, depth, depth + 1);
    copies.from.items[i].advance = advances_between(cx, window->parts, 0, depth + 1);
    copies.from.items[i].layout.offset = own ? own->stride : 0;
    if (!window_alternates(load, window)) continue;
    const int64_t half = window_room(w->s, window);
    copies.to.items[i].layout.offset = half;
    copies.to.items[i].advance = advance_new(cx, (Advance){depth, -half, .alternates = true});
  }
  add_load_step(w, before, step_at(w->s, (int)(load - w->loads))->node, copies);
  w->steps.items[w->steps.count - 1]->ahead_in = loop->node;
}

// `passing` is the later load that starts here, or NULL.
static void add_loads_before(Writer *w, const Step *step, const Load *passing) {
  const Load *own = &w->loads[step->index];
  const bool is_late = own->start == step->index && own->pipeline == TOP_LEVEL;
  if (is_late && (own->windows.count || own->lead)) {
    start_load(w, step, own);
    w->steps.items[w->steps.count - 1]->is_immediate = true;
  }
  if (passing)
    (passing->pipeline == TOP_LEVEL ? start_load : start_next_trip)(w, step, passing);
  else if (own->windows.count && !is_late)
    add_load_step(w, step, step->node, (Copies){0});
}

void add_load_steps(const Streamer *s, const Timetable *timetable) {
  Plan *plan = s->plan;
  Writer w = {s, timetable->loads, plan_names(plan)};
  for (const Read *read = s->reads.items; read < s->reads.items + s->reads.count; read++)
    if (read->window && window_is_used(read->window)) read_from_window(&w, read);
  const Load **passing = NEW_ARRAY(s->cx, const Load *, plan->steps.count);
  for (int i = 0; i < plan->steps.count; i++) {
    const Load *load = &w.loads[i];
    if (load->pipeline != TOP_LEVEL) passing[load->next_trip] = load;
    if (load->start != i) passing[load->start] = load;
  }
  for (int i = 0; i < plan->steps.count; i++) {
    add_loads_before(&w, step_at(s, i), passing[i]);
    PUSH(s->cx, &w.steps, step_at(s, i));
  }
  plan->steps.items = w.steps.items;
  plan->steps.count = plan->steps.capacity = w.steps.count;
  for (int i = 0; i < w.steps.count; i++) w.steps.items[i]->index = i;
}
