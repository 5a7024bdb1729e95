// Chooses which weights stay resident, and adds the steps that load the others.
//
// A load step waits for the loads before it and then starts its own. So the one before a kernel
// both ensures that kernel's weights and starts on the next one's, which arrive while it computes.
// Where there is no room to stage both, or a loop's edge lies between, a load is waited for at
// once.
#include "ir/descriptor.h"
#include "passes/memory/memory.h"
#include "passes/stream/stream.h"

#include <stdlib.h>

typedef struct {
  Buffer *buffer;
  double reads; // of each byte, in one run
} Weight;

typedef struct {
  Context *cx;
  Plan *plan;
  Table names;
  int64_t *live;   // the arena's bytes at each step, without staging
  int64_t ceiling; // for those and the staging together
} Streamer;

static bool reads_weight(const Step *step, int slot) {
  const Buffer *buffer = step->inputs[slot].buffer;
  return step->kind == STEP_KERNEL && buffer && buffer->kind == BUFFER_WEIGHT &&
         !step->needs.inputs[slot].read_from_file;
}

static int64_t padded(const Streamer *s, const Buffer *buffer) {
  return round_up(buffer->size, s->plan->target->alignment);
}

static int64_t window_bytes(const Streamer *s, const Buffer *weight) {
  return round_up(weight->part_bytes, s->plan->target->alignment);
}

static int64_t staged_bytes(const Streamer *s, const Step *step) {
  int64_t bytes = 0;
  for (int slot = 0; slot < step->input_count; slot++)
    if (reads_weight(step, slot) && step->inputs[slot].buffer->streamed)
      bytes += window_bytes(s, step->inputs[slot].buffer);
  return bytes;
}

// The live peak with each step's staging, and if `ahead` with the next one's too.
static int64_t peak_with_staging(const Streamer *s, bool ahead) {
  int64_t peak = 0, next = 0;
  for (int i = s->plan->steps.count - 1; i >= 0; i--) {
    const Step *step = s->plan->steps.items[i];
    const int64_t own = staged_bytes(s, step);
    if (step->kind != STEP_KERNEL) next = 0;
    peak = max_i64(peak, s->live[i] + own + (ahead ? next : 0));
    if (own) next = own;
  }
  return peak;
}

typedef VECTOR(Weight) Weights;

// A weight that a kernel reads from the file for itself, and that nothing else reads, has no reads.
static Weights count_reads(const Streamer *s) {
  enum { TRIPS_IF_UNBOUNDED = 100 };
  const Plan *plan = s->plan;
  double *reads = NEW_ARRAY(s->cx, double, plan->buffers.count);
  double times[MAX_REGION_DEPTH + 4] = {1}; // by loop depth
  for (int i = 0; i < plan->steps.count; i++) {
    const Step *step = plan->steps.items[i];
    const int64_t trips = step->kind == STEP_LOOP ? extent_largest(step->node->as.loop.trips) : 0;
    if (trips)
      times[step->loop_depth + 1] =
          times[step->loop_depth] * (trips == INT64_MAX ? TRIPS_IF_UNBOUNDED : (double)trips);
    for (int slot = 0; slot < step->input_count; slot++) {
      const Buffer *weight = step->inputs[slot].buffer;
      if (reads_weight(step, slot))
        reads[weight->id] +=
            times[step->loop_depth] * (double)weight->part_bytes / (double)weight->size;
    }
  }
  Weights weights = {0};
  for (int i = 0; i < plan->buffers.count; i++)
    if (reads[i] > 0) PUSH(s->cx, &weights, (Weight){plan->buffers.items[i], reads[i]});
  return weights;
}

// A resident byte saves its reads. Among equals the small weights go first, each saving a call.
static int compare_worth(const void *left, const void *right) {
  const Weight *a = left, *b = right;
  if (a->reads != b->reads) return a->reads > b->reads ? -1 : 1;
  return a->buffer->size != b->buffer->size ? (a->buffer->size < b->buffer->size ? -1 : 1)
                                            : a->buffer->id - b->buffer->id;
}

// Returns the bytes that stay. As they do the staging shrinks, which may leave room for more.
static int64_t choose_residents(Streamer *s, Weights weights, int64_t room) {
  enum { ROUNDS = 3 };
  if (weights.count) qsort(weights.items, (size_t)weights.count, sizeof(Weight), compare_worth);
  int64_t all = 0, resident = 0;
  for (int i = 0; i < weights.count; i++) all += padded(s, weights.items[i].buffer);
  if (all + peak_with_staging(s, false) <= room) return all;
  for (int i = 0; i < weights.count; i++) weights.items[i].buffer->streamed = true;
  for (int round = 0; round < ROUNDS; round++) {
    const int64_t spare = room - peak_with_staging(s, true);
    for (int i = 0; i < weights.count; i++) {
      Buffer *buffer = weights.items[i].buffer;
      if (!buffer->streamed || resident + padded(s, buffer) > spare) continue;
      buffer->streamed = false;
      resident += padded(s, buffer);
    }
  }
  return resident;
}

static void lay_out_weights(Plan *plan) {
  plan->weight_bytes = 0;
  for (int streamed = 0; streamed < 2; streamed++) {
    if (streamed) plan->resident_bytes = plan->weight_bytes;
    for (int i = 0; i < plan->buffers.count; i++) {
      Buffer *buffer = plan->buffers.items[i];
      if (buffer->kind != BUFFER_WEIGHT || buffer->streamed != streamed) continue;
      buffer->offset = round_up(plan->weight_bytes, plan->target->alignment);
      plan->weight_bytes = buffer->offset + buffer->size;
    }
  }
}

// The load moves from part to part in the reader's place.
static const Advance *take_advance(Context *cx, Operand *reader) {
  const Advance *in_bytes = NULL;
  for (; reader->advance; reader->advance = reader->advance->next) {
    const Advance advance = {reader->advance->depth,
                             extent_mul(reader->advance->stride, dtype_size(reader->value->type)),
                             in_bytes};
    in_bytes = pool_copy(cx, &advance, 1, sizeof advance);
  }
  return in_bytes;
}

// A step that loads what `reader` streams, which from now on reads the staging buffers. With no
// reader to load for, it only waits for `cause`.
static Step *load_step(Streamer *s, const Step *cause, Step *reader) {
  Step *load = NEW(s->cx, Step);
  const int slots = reader ? reader->input_count : 0;
  *load = (Step){.kind = STEP_LOAD,
                 .loop_depth = cause->loop_depth,
                 .node = (reader ? reader : cause)->node,
                 .inputs = NEW_ARRAY(s->cx, Operand, slots),
                 .outputs = NEW_ARRAY(s->cx, Operand, slots)};
  for (int slot = 0; slot < slots; slot++) {
    Buffer *weight = reader->inputs[slot].buffer;
    if (!reads_weight(reader, slot) || !weight->streamed) continue;
    Buffer staging = *weight;
    staging.name = pool_format(s->cx, "%s:window", weight->name);
    staging.kind = BUFFER_STAGING;
    staging.space = SPACE_ARENA;
    staging.streamed = false;
    staging.size = staging.used = weight->part_bytes;
    staging.module = step_module(reader);
    reader->inputs[slot].buffer = plan_add_buffer(s->plan, &s->names, staging);
    load->inputs[load->input_count++] =
        (Operand){.buffer = weight,
                  .advance = weight->part ? take_advance(s->cx, &reader->inputs[slot]) : NULL};
    load->outputs[load->output_count++].buffer = reader->inputs[slot].buffer;
  }
  return load;
}

// The next step that streams, if its staging can be alive from this one on. `own` is this one's.
static Step *next_to_load_early(const Streamer *s, int index, int64_t own) {
  int64_t highest = s->live[index] + own;
  for (int i = index + 1; i < s->plan->steps.count && s->plan->steps.items[i]->kind == STEP_KERNEL;
       i++) {
    const int64_t next = staged_bytes(s, s->plan->steps.items[i]);
    if (next) return highest + next <= s->ceiling ? s->plan->steps.items[i] : NULL;
    highest = max_i64(highest, s->live[i]);
  }
  return NULL;
}

static void add_load_steps(Streamer *s) {
  Plan *plan = s->plan;
  VECTOR(Step *) steps = {0};
  const Step *loading = NULL;
  int64_t loading_bytes = 0;
  for (int i = 0; i < plan->steps.count; i++) {
    Step *step = plan->steps.items[i];
    const int64_t own = step == loading ? loading_bytes : staged_bytes(s, step);
    if (own) {
      if (step != loading) PUSH(s->cx, &steps, load_step(s, step, step));
      Step *next = next_to_load_early(s, i, own);
      loading = next;
      loading_bytes = next ? staged_bytes(s, next) : 0;
      PUSH(s->cx, &steps, load_step(s, step, next));
    }
    PUSH(s->cx, &steps, step);
  }
  plan->steps.items = steps.items;
  plan->steps.count = plan->steps.capacity = steps.count;
  for (int i = 0; i < steps.count; i++) steps.items[i]->index = i;
}

double stream_weights(Plan *plan, int64_t room) {
  Streamer s = {plan->graph->cx, plan, plan_names(plan), least_live_bytes(plan)};
  const Weights weights = count_reads(&s);
  s.ceiling = room - choose_residents(&s, weights, room);
  add_load_steps(&s);
  lay_out_weights(plan);
  compute_lifetimes(plan);
  double loaded = 0;
  for (int i = 0; i < weights.count; i++)
    if (weights.items[i].buffer->streamed)
      loaded += weights.items[i].reads * (double)weights.items[i].buffer->size;
  return loaded;
}

int64_t product_weight_bytes(const Plan *plan) {
  bool *is_counted = NEW_ARRAY(plan->graph->cx, bool, plan->buffers.count);
  int64_t bytes = 0;
  for (int i = 0; i < plan->steps.count; i++) {
    const Step *step = plan->steps.items[i];
    for (int slot = 0; slot < step->input_count; slot++) {
      if (!reads_weight(step, slot) || !node_descriptor(step->node)->product) continue;
      const Buffer *weight = step->inputs[slot].buffer;
      if (!is_counted[weight->id]) bytes += weight->size;
      is_counted[weight->id] = true;
    }
  }
  return bytes;
}
