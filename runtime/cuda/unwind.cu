// The way back through the ticks of a recurrent layer, which turns the gates' sums into their
// gradients. Each round multiplies those of the later tick by the recurrent weights, and takes the
// cells back through one more. A last round leaves the gradients by the initial states.
//
//   block        a few rows of the batch and a few hidden units, whose weights stay in its cache
//     thread     a share of the product's depth; then, for a few of them, one unit of one row
//
// Where all the blocks can run together, the rounds are one cooperative launch. Otherwise each is a
// launch of its own, with the same result.
#include "runtime/cuda/cooperation.cuh"
#include "runtime/cuda/gradient_steps.h"
#include "runtime/cuda/recurrent.cuh"

namespace arenac {
namespace {

constexpr int ROWS = 8, UNITS = 4, CELLS = ROWS * UNITS;
constexpr int CELL_LANES = 4, THREADS = CELLS * CELL_LANES;
constexpr int BLOCKS_A_MULTIPROCESSOR = 4;
enum { GRU_FROM_INPUT = 2, GRU_FROM_STATE }; // among the sums

struct Layer : AcCudaUnwind {
  struct {
    const float *sums, *r, *dy, *dh, *dc, *c0, *previous;
    float *d_sums, *dh0, *dc0; // between rounds, the last two hold what a cell passes on directly
    float *cells;
  } at;
  int ticks, batch, hidden;

  AC_DEVICE int time_of(int tick) const { return reverse ? ticks - 1 - tick : tick; }
};

struct Gate {
  float y, slope;
};

AC_DEVICE Gate sigmoid_gate(float sum) {
  float y = ac_sigmoid_f32(sum);
  return {y, y * (1 - y)};
}

AC_DEVICE Gate tanh_gate(float sum) {
  float y = ac_tanh_f32(sum);
  return {y, 1 - y * y};
}

// One hidden unit in one row of the batch.
struct Cell {
  const Layer &layer;
  int row, unit;

  AC_DEVICE int sum_count() const { return layer.cell == AC_CUDA_RNN ? 1 : GateSums::width; }
  AC_DEVICE int offset(const AcCudaTensor &tensor, int time = 0) const {
    return offset_in(tensor, time, row, unit);
  }
  AC_DEVICE int sum_offset(const AcCudaTensor &tensor, int time, int gate) const {
    int place = ac_gate_place(layer.cell == AC_CUDA_LSTM, layer.pytorch_gates, gate);
    return offset_in(tensor, time, row, place * layer.hidden + unit);
  }
  AC_DEVICE float read(const AcCudaTensor &tensor, const float *data, int time = 0) const {
    return data ? data[offset(tensor, time)] : 0;
  }
  AC_DEVICE float &memory_before(int time) const {
    return layer.at.cells[(time * layer.batch + row) * layer.hidden + unit];
  }
  AC_DEVICE GateSums sums_at(int time) const {
    GateSums sums = {};
    AC_UNROLL for (int gate = 0; gate < GateSums::width; gate++) {
      if (gate < sum_count()) sums.at[gate] = layer.at.sums[sum_offset(layer.sums, time, gate)];
    }
    return sums;
  }

  // These two give the gradients by the sums, and leave in `by` what reaches the states before the
  // tick directly.
  AC_DEVICE GateSums gru_back(int time, GateSums sums, CellState &by) const {
    Gate z = sigmoid_gate(sums.at[GRU_UPDATE]), r = sigmoid_gate(sums.at[GRU_RESET]);
    float share = sums.at[GRU_FROM_STATE], previous = read(layer.previous, layer.at.previous, time);
    Gate candidate = tanh_gate(sums.at[GRU_FROM_INPUT] + r.y * share);
    float by_h = by.hidden, by_candidate = by_h * (1 - z.y) * candidate.slope;
    by.hidden = by_h * z.y;
    return {by_h * (previous - candidate.y) * z.slope, by_candidate * share * r.slope, by_candidate,
            by_candidate * r.y};
  }

  AC_DEVICE GateSums lstm_back(int time, GateSums sums, CellState &by) const {
    Gate i = sigmoid_gate(sums.at[LSTM_INPUT]), o = sigmoid_gate(sums.at[LSTM_OUTPUT]);
    Gate f = sigmoid_gate(sums.at[LSTM_FORGET]), candidate = tanh_gate(sums.at[LSTM_CANDIDATE]);
    float previous = memory_before(time);
    Gate shown = tanh_gate(f.y * previous + i.y * candidate.y);
    float by_h = by.hidden, by_c = by.memory + by_h * o.y * shown.slope;
    by = {0, by_c * f.y};
    return {by_c * candidate.y * i.slope, by_h * shown.y * o.slope, by_c * previous * f.slope,
            by_c * i.y * candidate.slope};
  }

  AC_DEVICE void step_back(int time, CellState &by) const {
    GateSums sums = sums_at(time);
    by.hidden += read(layer.dy, layer.at.dy, time);
    if (layer.cell == AC_CUDA_RNN)
      sums.at[0] = by.hidden * tanh_gate(sums.at[0]).slope, by.hidden = 0;
    else
      sums = layer.cell == AC_CUDA_GRU ? gru_back(time, sums, by) : lstm_back(time, sums, by);
    AC_UNROLL for (int gate = 0; gate < GateSums::width; gate++) {
      if (gate < sum_count()) layer.at.d_sums[sum_offset(layer.d_sums, time, gate)] = sums.at[gate];
    }
  }

  AC_DEVICE void take_round(int round, float through_weights) const {
    CellState by = round ? CellState{read(layer.dh0, layer.at.dh0), read(layer.dc0, layer.at.dc0)}
                         : CellState{read(layer.dh, layer.at.dh), read(layer.dc, layer.at.dc)};
    by.hidden += through_weights;
    if (round < layer.ticks) step_back(layer.time_of(layer.ticks - 1 - round), by);
    layer.at.dh0[offset(layer.dh0)] = by.hidden;
    if (layer.at.dc0) layer.at.dc0[offset(layer.dc0)] = by.memory;
  }
};

// An LSTM's cell states, from its sums.
__global__ void recall_memories(Layer layer) {
  AC_GRID_STRIDE (int, at, layer.batch * layer.hidden) {
    Cell cell = {layer, at / layer.hidden, at % layer.hidden};
    float memory = cell.read(layer.c0, layer.at.c0);
    AC_UNROLL_BY(4) for (int tick = 0; tick < layer.ticks; tick++) {
      GateSums sums = cell.sums_at(layer.time_of(tick));
      cell.memory_before(layer.time_of(tick)) = memory;
      memory = sigmoid_gate(sums.at[LSTM_FORGET]).y * memory +
               sigmoid_gate(sums.at[LSTM_INPUT]).y * tanh_gate(sums.at[LSTM_CANDIDATE]).y;
    }
  }
}

// What the sums at `time` give the state before it, for this thread's cell. The whole block must
// call. Rows and units past the last repeat it.
AC_DEVICE float through_weights(const Layer &layer, int time, int first_row, int first_unit) {
  __shared__ float shares[CELLS][THREADS + CELL_LANES];
  const float *rows[ROWS], *units[UNITS];
  AC_UNROLL_BY(ROWS) for (int i = 0; i < ROWS; i++) {
    rows[i] =
        layer.at.d_sums + offset_in(layer.d_sums, time, min(first_row + i, layer.batch - 1), 0);
  }
  AC_UNROLL for (int j = 0; j < UNITS; j++) {
    units[j] = layer.at.r + offset_in(layer.r, 0, min(first_unit + j, layer.hidden - 1), 0);
  }
  // The state has no part in the input's share of a GRU's candidate.
  int skipped = layer.cell == AC_CUDA_GRU ? layer.hidden : 0, thread = (int)threadIdx.x;
  float sums[CELLS] = {};
  AC_UNROLL_BY(2) for (int k = thread; k < layer.r.extents[AC_CUDA_COLUMN]; k += THREADS) {
    int column = k < GRU_FROM_INPUT * layer.hidden ? k : k + skipped;
    AC_UNROLL_BY(CELLS) for (int i = 0; i < CELLS; i++) {
      sums[i] += rows[i / UNITS][column] * units[i % UNITS][k];
    }
  }
  AC_UNROLL_BY(CELLS) for (int i = 0; i < CELLS; i++) shares[i][thread] = sums[i];
  __syncthreads();
  float total = 0;
  for (int i = thread % CELL_LANES; i < THREADS; i += CELL_LANES)
    total += shares[thread / CELL_LANES][i];
  return combine_lanes(total, CELL_LANES, Sum());
}

__global__ void __launch_bounds__(THREADS, BLOCKS_A_MULTIPROCESSOR)
    unwind(const __grid_constant__ Layer layer, int first_round, int end_round) {
  int slices = blocks_of(layer.hidden, UNITS), own = (int)threadIdx.x / CELL_LANES;
  int first_row = (int)blockIdx.x / slices * ROWS, first_unit = (int)blockIdx.x % slices * UNITS;
  Cell cell = {layer, first_row + own / UNITS, first_unit + own % UNITS};
  bool has_cell =
      cell.row < layer.batch && cell.unit < layer.hidden && threadIdx.x % CELL_LANES == 0;
  for (int round = first_round; round < end_round; round++) {
    if (round > first_round) cooperative_groups::this_grid().sync();
    int later = layer.time_of(layer.ticks - round);
    float through = round ? through_weights(layer, later, first_row, first_unit) : 0;
    if (has_cell) cell.take_round(round, through);
  }
}

} // namespace
} // namespace arenac

using namespace arenac;

void ac_cuda_unwind(AcRun *run, const AcCudaUnwind *how, const void *sums, const void *r,
                    const void *dy, const void *dh, const void *dc, const void *c0,
                    const void *previous, void *d_sums, void *dh0, void *dc0, void *workspace) {
  auto in = [](const void *data) { return static_cast<const float *>(data); };
  auto out = [](void *data) { return static_cast<float *>(data); };
  const Layer layer = {*how,
                       {in(sums), in(r), in(dy), in(dh), in(dc), in(c0), in(previous), out(d_sums),
                        out(dh0), out(dc0), out(workspace)},
                       how->sums.extents[AC_CUDA_ROW - 1],
                       how->sums.extents[AC_CUDA_ROW],
                       how->r.extents[AC_CUDA_ROW]};
  if (layer.cell == AC_CUDA_LSTM)
    ac_launch(run, recall_memories, layer.batch * layer.hidden, layer);
  int64_t blocks = ac_cuda_pieces(layer.batch, ROWS) * ac_cuda_pieces(layer.hidden, UNITS);
  int rounds = layer.ticks + 1;
  if (blocks <= (int64_t)BLOCKS_A_MULTIPROCESSOR * room_on_card(run).multiprocessors &&
      launch_together(run, unwind, blocks, THREADS, 0, layer, 0, rounds))
    return;
  for (int round = 0; round < rounds; round++)
    ac_launch_blocks(run, unwind, blocks, THREADS, layer, round, round + 1);
}
