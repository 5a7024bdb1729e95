// An LSTM's cell states are first made again from the sums, which takes no product. Then each tick,
// last to first, takes the gradient by its state from the tick after it through R, and turns its
// own sums into their gradients. Threads divide the hidden units, as they do going forward.
#include "runtime/cpu/interleave.h"

#include "runtime/abi/gates.h"
#include "runtime/cpu/product.h"
#include "runtime/cpu/recurrent.h"
#include "runtime/cpu/tile.h"
#include "runtime/cpu/vector.h"

enum { LSTM_I, LSTM_O, LSTM_F, LSTM_C };
enum { GRU_Z, GRU_R, GRU_FROM_INPUT, GRU_FROM_STATE };
enum { CELL_COST = 64 }; // of making one cell state, in multiply-adds

typedef struct {
  const AcRecurrentGradient *layer;
  int gate_count;
  float *d_sums;
  const float *sums, *dy, *previous;
  // The workspace. Its states are [batch, hidden].
  float *weights; // the transpose of each gate's part of R, packed
  float *by_h, *by_c;
  float *cells; // before each tick
  int64_t tick; // in the layer's own order; -1 for the initial state
} Job;

static int64_t time_of(const AcRecurrentGradient *l, int64_t tick) {
  return l->reverse ? l->steps - 1 - tick : tick;
}

static int64_t gate_floats(const AcRecurrentGradient *l) {
  return l->hidden * ac_round_up(l->hidden, AC_LANES);
}

// One vector of units at one tick, with `left` to the end of the row.
typedef struct {
  const Job *job;
  int64_t tick, row, unit, left;
} Units;

INLINE int64_t place_in(AcSequence sequence, Units u) {
  const AcRecurrentGradient *l = u.job->layer;
  return time_of(l, u.tick) * sequence.step + u.row * sequence.row + u.unit;
}

INLINE int64_t block_start(Units u, int block) {
  const AcRecurrentGradient *l = u.job->layer;
  return ac_gate_place(l->cell == AC_LSTM, l->pytorch_gates, block) * l->hidden;
}

INLINE Vec sum_of(Units u, int block) {
  return vec_load_part(u.job->sums + place_in(u.job->layer->sums, u) + block_start(u, block),
                       u.left);
}

INLINE void set_gradient(Units u, int block, Vec gradient) {
  vec_store_part(u.job->d_sums + place_in(u.job->layer->d_sums, u) + block_start(u, block),
                 gradient, u.left);
}

INLINE float *state_at(float *states, int64_t index, Units u) {
  const AcRecurrentGradient *l = u.job->layer;
  return states + (index * l->batch + u.row) * l->hidden + u.unit;
}

#define EACH_UNITS(u, job_, share, tick_)                                                          \
  for (Units u = {job_, tick_, (share).first_line}; u.row < (share).end_line; u.row++)             \
    for (u.unit = (share).first_unit * AC_PANEL;                                                   \
         (u.left = ac_min((job_)->layer->hidden, (share).end_unit * AC_PANEL) - u.unit) > 0;       \
         u.unit += AC_LANES)

static void remake_cells(const void *argument, AcShare share) {
  const Job *job = argument;
  for (int64_t tick = 0; tick < job->layer->steps - 1; tick++) EACH_UNITS(u, job, share, tick) {
      const Vec fresh = vec_sigmoid(sum_of(u, LSTM_I)) * vec_tanh(sum_of(u, LSTM_C));
      const Vec before = vec_load_part(state_at(job->cells, tick, u), u.left);
      vec_store_part(state_at(job->cells, tick + 1, u),
                     vec_fma(vec_sigmoid(sum_of(u, LSTM_F)), before, fresh), u.left);
    }
}

INLINE Vec sigmoid_slope(Vec y) { return y * (1 - y); }
INLINE Vec tanh_slope(Vec y) { return 1 - y * y; }

INLINE void lstm_back(Units u, Vec by_h) {
  const Vec i = vec_sigmoid(sum_of(u, LSTM_I)), o = vec_sigmoid(sum_of(u, LSTM_O));
  const Vec f = vec_sigmoid(sum_of(u, LSTM_F)), candidate = vec_tanh(sum_of(u, LSTM_C));
  const Vec before = vec_load_part(state_at(u.job->cells, u.tick, u), u.left);
  const Vec shown = vec_tanh(vec_fma(f, before, i * candidate));
  float *carried = state_at(u.job->by_c, 0, u);
  const Vec by_c = vec_fma(by_h * o, tanh_slope(shown), vec_load_part(carried, u.left));
  set_gradient(u, LSTM_I, by_c * candidate * sigmoid_slope(i));
  set_gradient(u, LSTM_O, by_h * shown * sigmoid_slope(o));
  set_gradient(u, LSTM_F, by_c * before * sigmoid_slope(f));
  set_gradient(u, LSTM_C, by_c * i * tanh_slope(candidate));
  vec_store_part(carried, by_c * f, u.left);
}

// Returns what passes straight to the state before.
INLINE Vec gru_back(Units u, Vec by_h) {
  const Job *job = u.job;
  const Vec z = vec_sigmoid(sum_of(u, GRU_Z)), r = vec_sigmoid(sum_of(u, GRU_R));
  const Vec share = sum_of(u, GRU_FROM_STATE);
  const Vec candidate = vec_tanh(vec_fma(r, share, sum_of(u, GRU_FROM_INPUT)));
  const Vec before = vec_load_part(job->previous + place_in(job->layer->previous, u), u.left);
  const Vec by_candidate = by_h * (1 - z) * tanh_slope(candidate);
  set_gradient(u, GRU_Z, by_h * (before - candidate) * sigmoid_slope(z));
  set_gradient(u, GRU_R, by_candidate * share * sigmoid_slope(r));
  set_gradient(u, GRU_FROM_INPUT, by_candidate);
  set_gradient(u, GRU_FROM_STATE, by_candidate * r);
  return by_h * z;
}

INLINE void cell_back(Units u) {
  const Job *job = u.job;
  float *carried = state_at(job->by_h, 0, u);
  Vec by_h = vec_load_part(carried, u.left), direct = {0};
  if (job->dy) by_h += vec_load_part(job->dy + place_in(job->layer->dy, u), u.left);
  if (job->layer->cell == AC_LSTM)
    lstm_back(u, by_h);
  else if (job->layer->cell == AC_RNN)
    set_gradient(u, 0, by_h * tanh_slope(vec_tanh(sum_of(u, 0))));
  else
    direct = gru_back(u, by_h);
  vec_store_part(carried, direct, u.left);
}

// Adds one gate's part of the gradient by the state, from the tick after it.
static void through_gate(const Job *job, AcShare share, int gate) {
  const AcRecurrentGradient *l = job->layer;
  const int block = l->cell != AC_LSTM && gate == GRU_FROM_INPUT ? GRU_FROM_STATE : gate;
  const AcProduct product = {.groups = 1,
                             .taps = 1,
                             .channels = l->hidden,
                             .columns = l->hidden,
                             .input = job->d_sums + time_of(l, job->tick + 1) * l->d_sums.step +
                                      block * l->hidden,
                             .weights = job->weights + gate * gate_floats(l),
                             .residual = job->by_h,
                             .output = job->by_h,
                             .input_step = 1,
                             .output_step = 1,
                             .residual_step = 1,
                             .packed = true};
  const AcLine state = {share.first_line * l->hidden, l->hidden};
  const AcStrip strip = {share.end_line - share.first_line,
                         {share.first_line * l->d_sums.row, l->d_sums.row},
                         state,
                         state,
                         AC_ONE_TAP};
  ac_multiply_strip(&product, share.first_unit, share.end_unit, &strip);
}

// The gates come in one order and then in the other, to start with the weights that are still near.
static void tick_back(const void *argument, AcShare share) {
  const Job *job = argument;
  for (int i = 0; job->tick + 1 < job->layer->steps && i < job->gate_count; i++)
    through_gate(job, share, job->tick & 1 ? job->gate_count - 1 - i : i);
  if (job->tick >= 0) EACH_UNITS(u, job, share, job->tick) cell_back(u);
}

static void load_state(const AcRecurrentGradient *l, float *to, const float *from, int64_t stride) {
  static const float zero = 0;
  ac_copy_matrix(to, (AcStrides){l->hidden, 1}, from ? from : &zero,
                 from ? (AcStrides){stride, 1} : (AcStrides){0, 0}, l->batch, l->hidden);
}

static void store_state(const AcRecurrentGradient *l, float *to, int64_t stride,
                        const float *from) {
  if (to)
    ac_copy_matrix(to, (AcStrides){stride, 1}, from, (AcStrides){l->hidden, 1}, l->batch,
                   l->hidden);
}

void ac_recurrent_gradient(AcRun *run, const AcRecurrentGradient *l, float *d_sums, float *dh0,
                           float *dc0, const float *sums, const float *r, const float *dy,
                           const float *dh, const float *dc, const float *c0, const float *previous,
                           void *workspace) {
  Job job = {l, ac_cell_gates(l->cell), d_sums, sums, dy, previous, workspace};
  job.by_h = job.weights + job.gate_count * gate_floats(l);
  job.by_c = job.by_h + l->batch * l->hidden;
  job.cells = job.by_c + l->batch * l->hidden;
  for (int gate = 0; gate < job.gate_count; gate++)
    ac_pack_matrix(job.weights + gate * gate_floats(l), r + gate * l->hidden * l->r.column,
                   (AcStrides){l->r.column, l->r.row}, l->hidden, l->hidden);
  load_state(l, job.by_h, dh, l->dh);
  load_state(l, job.by_c, dc, l->dc);

  const AcProduct all_gates = {
      .groups = 1, .taps = job.gate_count, .channels = l->hidden, .columns = l->hidden};
  AcGrid grid = ac_product_grid(&all_gates, l->batch, 1);
  grid.least_units = 0;
  if (l->cell == AC_LSTM && l->steps > 0) {
    load_state(l, job.cells, c0, l->c0);
    ac_share_grid(run, (AcGrid){grid.lines, grid.units, (double)l->steps * AC_PANEL * CELL_COST},
                  remake_cells, &job);
  }
  for (job.tick = l->steps - 1; job.tick >= -1; job.tick--)
    ac_share_grid(run, grid, tick_back, &job);
  store_state(l, dh0, l->dh0, job.by_h);
  store_state(l, dc0, l->dc0, job.by_c);
}
