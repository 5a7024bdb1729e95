// The inputs of a chunk of ticks are projected in one product. Each tick then adds the state's
// share to its gates and updates the cells. The state is simply the previous tick's output, and an
// LSTM's cells live in last_c. The update is compiled twice: for the plain cell, and for any.
#include "runtime/cpu/interleave.h"

#include "runtime/cpu/recurrent.h"

#include "runtime/abi/gates.h"
#include "runtime/cpu/product.h"
#include "runtime/cpu/threads.h"
#include "runtime/cpu/tile.h"
#include "runtime/cpu/tuning.h"
#include "runtime/cpu/vector.h"

enum { LSTM_I, LSTM_O, LSTM_F, LSTM_C };
enum { GRU_Z, GRU_R, GRU_H };
enum { FOR_GATES, FOR_CANDIDATE, FOR_CELL, FUNCTIONS };

VEC_DEFINE_LANEWISE(gate_expm1, ac_expm1_f32)
VEC_DEFINE_LANEWISE(gate_log1p, ac_log1p_f32)

// Rows whose columns are adjacent.
typedef struct {
  const float *data; // NULL for zeros
  int64_t stride;
} State;

typedef struct {
  const AcRecurrent *layer;
  int gate_count;
  int64_t width; // of a row of gates
  const float *x, *w, *r, *bias, *reset_bias, *peepholes;
  const AcNarrowWeights *narrow_w, *narrow_r;
  bool w_is_packed, r_is_packed;
  bool is_plain;          // the usual functions, and no clip, coupling or peepholes
  float *chunk, *reset;   // the workspace: the gates, and what a GRU's reset gate acts on
  int64_t gate_starts[4]; // within a row
  int64_t first_step;     // of the chunk, in time

  // The current tick.
  float *gates, *h, *c;
  State previous_h, previous_c;
  bool backwards; // through the weights, to start with those that are still in the cache
  bool weights_are_near;
  bool finishes; // false in the first of the two passes that AC_GRU takes
} Job;

// Both products are cut by hidden units, through all the gates. A thread then keeps its gates and
// its part of R in its own cache, and only the state passes between threads.
static AcGrid grid_of(const Job *job, int64_t rows, int64_t depth) {
  AcProduct all_gates = {
      .groups = 1, .taps = job->gate_count, .channels = depth, .columns = job->layer->hidden};
  AcGrid grid = ac_product_grid(&all_gates, rows, 1);
  grid.least_units = 0;
  return grid;
}

static void project_gate(const Job *job, AcShare share, int gate) {
  const AcRecurrent *l = job->layer;
  AcProduct product = {.groups = job->gate_count,
                       .taps = 1,
                       .channels = l->inputs,
                       .columns = l->hidden,
                       .input = job->x,
                       .weights = job->w,
                       .bias = job->bias,
                       .output = job->chunk,
                       .input_step = l->x.column,
                       .output_step = 1,
                       .packed = job->w_is_packed,
                       .weight_strides = l->w,
                       .narrow = job->narrow_w};
  int64_t first = gate * ac_ceil_div(l->hidden, AC_PANEL);
  AcBlock block;
  ac_block_begin(&block, &product, first + share.first_unit, first + share.end_unit,
                 share.end_line - share.first_line);
  // Strips run through the whole chunk if its rows are evenly spaced, or else along its longer
  // side.
  bool even = l->x.step == l->batch * l->x.row, by_time = !even && l->chunk > l->batch;
  for (int64_t line = share.first_line; line < share.end_line;) {
    int64_t left = share.end_line - line, row = line % l->batch;
    if (by_time && line == share.first_line + l->batch) break;
    AcStrip strip = {.pixels = even      ? left
                               : by_time ? ac_ceil_div(left, l->batch)
                                         : ac_min(left, l->batch - row),
                     .input = {(job->first_step + line / l->batch) * l->x.step + row * l->x.row,
                               by_time ? l->x.step : l->x.row},
                     .output = {line * job->width, by_time ? l->batch * job->width : job->width},
                     .taps = AC_ONE_TAP};
    ac_block_add(&block, &strip);
    line += by_time ? 1 : strip.pixels;
  }
  ac_block_flush(&block);
}

static void project_share(const void *argument, AcShare share) {
  const Job *job = argument;
  for (int gate = 0; gate < job->gate_count; gate++) project_gate(job, share, gate);
}

static void project(AcRun *run, const Job *job, int64_t steps) {
  const AcRecurrent *l = job->layer;
  int64_t lines = steps * l->batch;
  if (job->w || job->narrow_w) {
    ac_share_grid(run, grid_of(job, lines, l->inputs), project_share, job);
    return;
  }
  for (int64_t line = 0; line < lines; line++) {
    const float *x =
        job->x + (job->first_step + line / l->batch) * l->x.step + line % l->batch * l->x.row;
    float *gates = job->chunk + line * job->width;
    for (int64_t i = 0; i < job->width; i++) gates[i] = x[i] + (job->bias ? job->bias[i] : 0);
  }
}

// to = bias + addend + state x R, for one gate. The addend is NULL or `to`.
typedef struct {
  int gate;
  State state;
  const float *bias, *addend;
  float *to;
  int64_t stride;
} GateProduct;

static const float *weights_of(const Job *job, int gate) {
  const AcRecurrent *l = job->layer;
  const int64_t step = job->r_is_packed ? ac_round_up(l->hidden, AC_LANES) : l->r.column;
  return ac_optional(job->r, gate * l->hidden * step);
}

// A tick is short, and with R in the cache it is quicker without the blocking of product.h.
static void multiply_near(const Job *job, AcShare share, GateProduct g) {
  const int64_t hidden = job->layer->hidden, end = ac_min(hidden, share.end_unit * AC_PANEL);
  const float *weights = weights_of(job, g.gate);
  AcTile tile = {.segments = &(AcSegment){.depth = hidden},
                 .segment_count = 1,
                 .a_strides = {g.state.stride, 1},
                 .addend_stride = g.stride,
                 .c_stride = g.stride,
                 .bounds = AC_UNBOUNDED,
                 .prefetch = (uintptr_t)weights};
  for (int64_t column = share.first_unit * AC_PANEL; column < end; column += tile.columns) {
    const bool spans = share.end_line - share.first_line <= 2 && column + AC_SPAN <= end;
    tile.columns = spans ? AC_SPAN : (int)ac_min(AC_PANEL, end - column);
    tile.b = weights + column * hidden;
    tile.b_stride = ac_round_up(tile.columns, AC_LANES);
    tile.bias = ac_optional(g.bias, column);
    for (int64_t row = share.first_line, rows; row < share.end_line; row += rows) {
      rows = ac_tile_height(share.end_line - row);
      tile.a = g.state.data + row * g.state.stride;
      tile.addend = ac_optional(g.addend, row * g.stride + column);
      tile.c = g.to + row * g.stride + column;
      if (spans)
        ac_tile_span(&tile, (int)rows, hidden * AC_PANEL);
      else
        ac_tile(&tile, (int)rows);
    }
  }
}

static void multiply_in_blocks(const Job *job, AcShare share, GateProduct g) {
  const AcRecurrent *l = job->layer;
  AcNarrowWeights narrow = job->narrow_r ? *job->narrow_r : (AcNarrowWeights){0};
  narrow.first_group = g.gate;
  AcProduct product = {.groups = 1,
                       .taps = 1,
                       .channels = l->hidden,
                       .columns = l->hidden,
                       .input = g.state.data ? g.state.data : g.to,
                       .weights = weights_of(job, g.gate),
                       .narrow = job->narrow_r ? &narrow : NULL,
                       .bias = g.bias,
                       .residual = g.addend,
                       .output = g.to,
                       .input_step = 1,
                       .output_step = 1,
                       .residual_step = 1,
                       .packed = job->r_is_packed,
                       .weight_strides = l->r,
                       .is_repeated = job->weights_are_near};
  AcStrip strip = {.pixels = share.end_line - share.first_line,
                   .output = {share.first_line * g.stride, g.stride},
                   .residual = {share.first_line * g.stride, g.stride}};
  if (g.state.data) {
    strip.input = (AcLine){share.first_line * g.state.stride, g.state.stride};
    strip.taps = AC_ONE_TAP;
  }
  ac_multiply_strip(&product, share.first_unit, share.end_unit, &strip);
}

static void multiply_gate(const Job *job, AcShare share, GateProduct g) {
  if (job->r_is_packed && job->weights_are_near && g.state.data)
    multiply_near(job, share, g);
  else
    multiply_in_blocks(job, share, g);
}

// Other threads have written much of it, and a tile would wait for its lines one after another.
static void prefetch_state(const Job *job, AcShare share, State state) {
  for (int64_t row = share.first_line; state.data && row < share.end_line; row++)
    for (int64_t unit = 0; unit < job->layer->hidden; unit += AC_LINE_FLOATS)
      prefetch_at(state.data, row * state.stride + unit);
}

static void add_to_gate(const Job *job, AcShare share, int gate, State state) {
  float *sums = job->gates + gate * job->layer->hidden;
  multiply_gate(job, share, (GateProduct){gate, state, NULL, sums, sums, job->width});
}

static void multiply_state(const Job *job, AcShare share) {
  const AcRecurrent *l = job->layer;
  if (l->cell == AC_GRU && job->finishes) {
    add_to_gate(job, share, GRU_H, (State){job->reset, l->hidden});
    return;
  }
  prefetch_state(job, share, job->previous_h);
  int count = l->cell == AC_GRU ? GRU_H : job->gate_count;
  for (int i = 0; i < count; i++) {
    int gate = job->backwards ? count - 1 - i : i;
    if (l->cell == AC_GRU_LINEAR_BEFORE_RESET && gate == GRU_H)
      multiply_gate(
          job, share,
          (GateProduct){gate, job->previous_h, job->reset_bias, NULL, job->reset, l->hidden});
    else
      add_to_gate(job, share, gate, job->previous_h);
  }
}

INLINE Vec state_at(State state, int64_t row, int64_t unit, int64_t left) {
  return state.data ? vec_load_part(state.data + row * state.stride + unit, left) : (Vec){0};
}

static Vec apply_function(AcGateFunction f, Vec x) {
  Vec zero = {0}, size = vec_select(x < 0, -x, x), positive = vec_at_least(x, zero);
  switch (f.kind) {
  case AC_GATE_SIGMOID: return vec_sigmoid(x);
  case AC_GATE_RELU: return positive;
  case AC_GATE_AFFINE: return x * f.alpha + f.beta;
  case AC_GATE_LEAKY_RELU: return vec_select(x < 0, x * f.alpha, x);
  case AC_GATE_THRESHOLDED_RELU: return vec_select(x > f.alpha, x, zero);
  case AC_GATE_SCALED_TANH: return f.alpha * vec_tanh(x * f.beta);
  case AC_GATE_HARD_SIGMOID: return vec_clamp(x * f.alpha + f.beta, zero, vec_splat(1));
  case AC_GATE_ELU: return vec_select(x < 0, f.alpha * vec_gate_expm1(x), x);
  case AC_GATE_SOFTSIGN: return x / (size + 1);
  case AC_GATE_SOFTPLUS: return positive + vec_gate_log1p(vec_exp(-size));
  case AC_GATE_TANH:
  case AC_GATE_USUAL: break;
  }
  return vec_tanh(x);
}

// One vector of units, with `left` to the end of the row.
typedef struct {
  const Job *job;
  int64_t row, unit, left;
  AcCell cell;   // often a constant where this is used
  bool is_plain; // always one
} Units;

static Vec activate_as_chosen(const AcRecurrent *l, int function, Vec x) {
  if (l->clip > 0 && (function != FOR_CELL || l->clips_cell))
    x = vec_clamp(x, vec_splat(-l->clip), vec_splat(l->clip));
  AcGateFunction f = l->functions[function];
  if (f.kind == AC_GATE_USUAL && function == FOR_GATES && l->cell != AC_RNN)
    f.kind = AC_GATE_SIGMOID;
  return apply_function(f, x);
}

INLINE Vec activate(Units u, int function, Vec x) {
  if (!u.is_plain) return activate_as_chosen(u.job->layer, function, x);
  return function == FOR_GATES ? 1 / vec_one_plus_exp2(x * -VEC_LOG2_E) : vec_tanh(x);
}

INLINE Vec gate_sum(Units u, int gate) {
  const Job *job = u.job;
  return vec_load_part(job->gates + u.row * job->width + job->gate_starts[gate] + u.unit, u.left);
}

INLINE Vec peeping_gate(Units u, int gate, Vec c) {
  Vec x = gate_sum(u, gate);
  if (!u.is_plain && u.job->peepholes)
    x = vec_fma(vec_load_part(u.job->peepholes + gate * u.job->layer->hidden + u.unit, u.left), c,
                x);
  return activate(u, FOR_GATES, x);
}

INLINE void update_cells(Units u) {
  const Job *job = u.job;
  const AcRecurrent *l = job->layer;
  Vec h;
  if (u.cell == AC_RNN) {
    h = u.is_plain ? vec_tanh(gate_sum(u, 0)) : activate(u, FOR_GATES, gate_sum(u, 0));
  } else if (u.cell == AC_LSTM) {
    Vec c = state_at(job->previous_c, u.row, u.unit, u.left), input = peeping_gate(u, LSTM_I, c);
    Vec forget = !u.is_plain && l->coupled_forget ? 1 - input : peeping_gate(u, LSTM_F, c);
    c = vec_fma(forget, c, input * activate(u, FOR_CANDIDATE, gate_sum(u, LSTM_C)));
    vec_store_part(job->c + u.row * l->last_c + u.unit, c, u.left);
    h = peeping_gate(u, LSTM_O, c) * activate(u, FOR_CELL, c);
  } else {
    float *reset = job->reset + u.row * l->hidden + u.unit;
    Vec previous = state_at(job->previous_h, u.row, u.unit, u.left), candidate = gate_sum(u, GRU_H);
    if (!job->finishes) {
      vec_store_part(reset, activate(u, FOR_GATES, gate_sum(u, GRU_R)) * previous, u.left);
      return;
    }
    if (u.cell == AC_GRU_LINEAR_BEFORE_RESET)
      candidate = vec_fma(activate(u, FOR_GATES, gate_sum(u, GRU_R)), vec_load_part(reset, u.left),
                          candidate);
    Vec z = activate(u, FOR_GATES, gate_sum(u, GRU_Z));
    h = vec_fma(z, previous, (1 - z) * activate(u, FOR_CANDIDATE, candidate));
  }
  vec_store_part(job->h + u.row * l->y.row + u.unit, h, u.left);
}

// The copies tell the compiler that no store changes them.
INLINE void update_share(const Job *shared, AcShare share, AcCell cell, bool is_plain) {
  const AcRecurrent layer = *shared->layer;
  Job job = *shared;
  job.layer = &layer;
  const int64_t end = ac_min(layer.hidden, share.end_unit * AC_PANEL);
  for (int64_t row = share.first_line; row < share.end_line; row++) {
    int64_t unit = share.first_unit * AC_PANEL;
    for (; is_plain && unit + AC_LANES <= end; unit += AC_LANES)
      update_cells((Units){&job, row, unit, AC_LANES, cell, is_plain});
    for (; unit < end; unit += AC_LANES)
      update_cells((Units){&job, row, unit, end - unit, cell, is_plain});
  }
}

static void tick_share(const void *argument, AcShare share) {
  const Job *job = argument;
  const AcCell cell = job->layer->cell;
  multiply_state(job, share);
  if (!job->is_plain)
    update_share(job, share, cell, false);
  else if (cell == AC_LSTM)
    update_share(job, share, AC_LSTM, true);
  else
    update_share(job, share, cell, true);
}

// Whether the threads' own caches hold so many rows of weights.
static bool fits_near(const AcRun *run, const Job *job, int64_t rows) {
  return rows * job->width <= (int64_t)AC_NEAR_FLOATS * ac_thread_count(run);
}

static void do_tick(AcRun *run, Job *job) {
  const AcRecurrent *l = job->layer;
  AcGrid grid = grid_of(job, l->batch, l->hidden);
  if (l->cell == AC_GRU) {
    job->finishes = false;
    ac_share_grid(run, grid, tick_share, job);
  }
  job->finishes = true;
  ac_share_grid(run, grid, tick_share, job);
  job->previous_h = (State){job->h, l->y.row};
  job->previous_c = (State){job->c, l->last_c};
  job->backwards = !job->backwards;
  job->weights_are_near = fits_near(run, job, l->hidden);
}

static void copy_state(const AcRecurrent *l, float *to, int64_t stride, State state) {
  static const float zero = 0;
  if (!to) return;
  ac_copy_matrix(to, (AcStrides){stride, 1}, state.data ? state.data : &zero,
                 state.data ? (AcStrides){state.stride, 1} : (AcStrides){0, 0}, l->batch,
                 l->hidden);
}

// Packs weights into the workspace, whose start then moves past them.
static const float *pack_gates(Job *job, const float *weights, AcStrides strides, int64_t rows) {
  const float *packed = job->chunk;
  int64_t hidden = job->layer->hidden;
  for (int gate = 0; gate < job->gate_count; gate++) {
    ac_pack_matrix(job->chunk, weights + gate * hidden * strides.column, strides, rows, hidden);
    job->chunk += rows * ac_round_up(hidden, AC_LANES);
  }
  return packed;
}

static Job job_of(const AcRecurrent *layer, float *last_c, const float *x, const float *bias,
                  const float *h0, const float *c0, const float *per_unit, void *workspace) {
  int gate_count = ac_cell_gates(layer->cell);
  return (Job){layer,
               gate_count,
               gate_count * layer->hidden,
               x,
               .bias = bias,
               .reset_bias = layer->cell == AC_LSTM ? NULL : per_unit,
               .peepholes = layer->cell == AC_LSTM ? per_unit : NULL,
               .chunk = workspace,
               .c = last_c,
               .previous_h = {h0, layer->h0},
               .previous_c = {c0, layer->c0}};
}

static void run_layer(AcRun *run, Job job, float *y, float *last_h) {
  const AcRecurrent *layer = job.layer;
  for (int gate = 0; gate < job.gate_count; gate++)
    job.gate_starts[gate] =
        ac_gate_place(layer->cell == AC_LSTM, layer->pytorch_gates, gate) * layer->hidden;
  job.is_plain = !job.peepholes && layer->clip == 0 && !layer->coupled_forget;
  for (int i = 0; i < FUNCTIONS; i++) job.is_plain &= layer->functions[i].kind == AC_GATE_USUAL;
  int64_t step_floats = layer->batch * job.width;
  job.reset = job.chunk + layer->chunk * step_floats;
  for (int64_t done = 0; done < layer->steps; done += layer->chunk) {
    int64_t steps = ac_min(layer->chunk, layer->steps - done);
    job.first_step = layer->reverse ? layer->steps - done - steps : done;
    project(run, &job, steps);
    if (job.w) job.weights_are_near &= fits_near(run, &job, layer->inputs + layer->hidden);
    for (int64_t i = 0; i < steps; i++) {
      int64_t step = layer->reverse ? steps - 1 - i : i;
      job.gates = job.chunk + step * step_floats;
      job.h = y + (job.first_step + step) * layer->y.step;
      do_tick(run, &job);
    }
  }
  copy_state(layer, last_h, layer->last_h, job.previous_h);
  if (layer->steps == 0) copy_state(layer, job.c, layer->last_c, job.previous_c);
}

void ac_recurrent(AcRun *run, const AcRecurrent *layer, float *y, float *last_h, float *last_c,
                  const float *x, const float *w, const float *r, const float *bias,
                  const float *h0, const float *c0, const float *per_unit, void *workspace) {
  Job job = job_of(layer, last_c, x, bias, h0, c0, per_unit, workspace);
  job.r = layer->packs > 0 ? pack_gates(&job, r, layer->r, layer->hidden) : r;
  job.w = layer->packs > 1 ? pack_gates(&job, w, layer->w, layer->inputs) : w;
  job.r_is_packed = layer->packed || layer->packs > 0;
  job.w_is_packed = layer->packed || layer->packs > 1;
  run_layer(run, job, y, last_h);
}

void ac_narrow_recurrent(AcRun *run, const AcRecurrent *layer, float *y, float *last_h,
                         float *last_c, const float *x, const AcNarrowWeights *w,
                         const AcNarrowWeights *r, const float *bias, const float *h0,
                         const float *c0, const float *per_unit, void *workspace) {
  Job job = job_of(layer, last_c, x, bias, h0, c0, per_unit, workspace);
  job.narrow_w = w;
  job.narrow_r = r;
  run_layer(run, job, y, last_h);
}
