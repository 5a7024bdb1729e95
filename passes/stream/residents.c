// Chooses the weights that stay in memory: those whose loads cost a run the most time for each byte
// that they take. That counts every trip, every call, and how much of a copy other work hides.
#include "ir/descriptor.h"
#include "passes/memory/memory.h"
#include "passes/stream/stream.h"
#include "passes/stream/windows.h"

#include <math.h>
#include <stdlib.h>

// Of a copy beside other work, which it slows down or may have no processor for.
static const double UNHIDDEN_SHARE = 0.3;

typedef struct {
  Buffer *buffer;
  double ns;
} Weight;
typedef VECTOR(Weight) Weights;

double least_loading_ns(const Target *target, double bytes) {
  return UNHIDDEN_SHARE * bytes / target->speeds.streamed_bytes_per_ns;
}

// By buffer: the time that it adds to a run.
static double *loading_ns(const Streamer *s, const Timetable *timetable) {
  double *ns = NEW_ARRAY(s->cx, double, s->plan->buffers.count);
  for (int site = 0; site < s->plan->steps.count; site++) {
    const Load *load = &timetable->loads[site];
    double all = 0;
    for (int i = 0; i < load->windows.count; i++) all += copying_ns(s, load->windows.items[i]);
    if (all == 0) continue;
    const double felt = 1 - (1 - UNHIDDEN_SHARE) * fmin(load->beside_ns / all, 1);
    for (int i = 0; i < load->windows.count; i++)
      ns[load->windows.items[i]->weight->id] += felt * copying_ns(s, load->windows.items[i]);
  }
  for (const Read *read = s->reads.items; read < s->reads.items + s->reads.count; read++) {
    const Buffer *table = read->step->inputs[read->slot].buffer;
    if (!read->window && table->streamed)
      ns[table->id] += row_loading_ns(s, read, s->plan->row_window_bytes > 0);
  }
  return ns;
}

static int compare_worth(const void *left, const void *right) {
  const Weight *a = left, *b = right;
  const double x = a->ns / (double)a->buffer->size, y = b->ns / (double)b->buffer->size;
  return x != y ? (x > y ? -1 : 1) : a->buffer->id - b->buffer->id;
}

static Weights streamed_by_worth(const Streamer *s, const Timetable *timetable) {
  const double *ns = loading_ns(s, timetable);
  Weights weights = {0};
  for (int i = 0; i < s->plan->buffers.count; i++)
    if (ns[i] > 0) PUSH(s->cx, &weights, (Weight){s->plan->buffers.items[i], ns[i]});
  if (weights.count) qsort(weights.items, (size_t)weights.count, sizeof(Weight), compare_worth);
  return weights;
}

static int64_t padded(const Streamer *s, const Buffer *buffer) {
  return round_up(buffer->size, s->plan->target->alignment);
}

// Returns the bytes that stay. A table that is read by rows streams at any size.
static int64_t stream_all_over(const Streamer *s, int64_t bytes) {
  for (const Read *read = s->reads.items; read < s->reads.items + s->reads.count; read++) {
    Buffer *weight = read->step->inputs[read->slot].buffer;
    weight->streamed = !read->window || weight->size > bytes;
  }
  int64_t resident = 0;
  for (int i = 0; i < s->plan->buffers.count; i++) {
    const Buffer *buffer = s->plan->buffers.items[i];
    if (buffer->kind == BUFFER_WEIGHT && !buffer->streamed) resident += padded(s, buffer);
  }
  return resident;
}

// As weights come to stay their windows go, which may leave room for more.
static Timetable choose_residents(const Streamer *s, int64_t room, int64_t tiny_bytes) {
  enum { ROUNDS = 3 };
  int64_t resident = stream_all_over(s, INT64_MAX);
  if (resident + least_arena_bytes(s->plan) > room) resident = stream_all_over(s, tiny_bytes);
  Timetable timetable = schedule_loads(s, room - resident);
  for (int round = 0; round < ROUNDS; round++) {
    const Weights weights = streamed_by_worth(s, &timetable);
    const int64_t before = resident;
    for (const Weight *weight = weights.items; weight < weights.items + weights.count; weight++) {
      if (resident + padded(s, weight->buffer) + timetable.peak > room) continue;
      weight->buffer->streamed = false;
      resident += padded(s, weight->buffer);
    }
    if (resident == before) break;
    timetable = schedule_loads(s, room - resident);
  }
  return timetable;
}

typedef struct {
  Streamer streamer;
  Timetable timetable;
  double ns;
} Outcome;

static Outcome decide(Plan *plan, Streaming how, int64_t row_window_bytes) {
  Outcome outcome = {streamer_new(plan)};
  Streamer *s = &outcome.streamer;
  const int64_t room = how.room - row_window_bytes;
  plan->row_window_bytes = row_window_bytes;
  hold_windows(s, room - stream_all_over(s, how.tiny_bytes));
  outcome.timetable = choose_residents(s, room, how.tiny_bytes);
  const double *ns = loading_ns(s, &outcome.timetable);
  for (int i = 0; i < plan->buffers.count; i++) outcome.ns += ns[i];
  return outcome;
}

static bool mapping_speeds_up_rows(const Streamer *s) {
  for (const Read *read = s->reads.items; read < s->reads.items + s->reads.count; read++)
    if (!read->window && row_loading_ns(s, read, true) < row_loading_ns(s, read, false))
      return true;
  return false;
}

static Outcome decide_on_row_window(Plan *plan, Streaming how) {
  const Outcome plain = decide(plan, how, 0);
  if (!how.may_map_rows || !mapping_speeds_up_rows(&plain.streamer)) return plain;
  const Outcome mapped = decide(plan, how, ROW_WINDOW_BYTES);
  // Which weights stream is marked in the plan, so the winner has to be the last.
  return mapped.ns < plain.ns && mapped.timetable.peak + ROW_WINDOW_BYTES <= how.room
             ? mapped
             : decide(plan, how, 0);
}

void lay_out_weights(Plan *plan) {
  enum { DENSE, SPARSE, STREAMED };
  int64_t *const ends[] = {&plan->dense_bytes, &plan->resident_bytes, &plan->weight_bytes};
  int64_t end = 0;
  for (int kind = DENSE; kind <= STREAMED; kind++) {
    for (int i = 0; i < plan->buffers.count; i++) {
      Buffer *buffer = plan->buffers.items[i];
      const int own = buffer->streamed ? STREAMED : buffer->sparse ? SPARSE : DENSE;
      if (buffer->kind != BUFFER_WEIGHT || own != kind) continue;
      buffer->offset = round_up(end, plan->target->alignment);
      end = buffer->offset + buffer->size;
    }
    *ends[kind] = end;
  }
}

double stream_weights(Plan *plan, Streaming how) {
  const Outcome outcome = decide_on_row_window(plan, how);
  add_load_steps(&outcome.streamer, &outcome.timetable);
  lay_out_weights(plan);
  compute_lifetimes(plan);
  return outcome.ns;
}

int64_t product_weight_bytes(const Plan *plan) {
  bool *is_counted = NEW_ARRAY(plan->graph->cx, bool, plan->buffers.count);
  int64_t bytes = 0;
  for (int i = 0; i < plan->steps.count; i++) {
    const Step *step = plan->steps.items[i];
    if (step->kind != STEP_KERNEL || !node_descriptor(step->node)->product) continue;
    for (int slot = 0; slot < step->input_count; slot++) {
      const Buffer *weight = step->inputs[slot].buffer;
      if (!weight || weight->kind != BUFFER_WEIGHT || is_counted[weight->id]) continue;
      bytes += weight->size;
      is_counted[weight->id] = true;
    }
  }
  return bytes;
}
