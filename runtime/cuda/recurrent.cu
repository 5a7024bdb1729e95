// RNN, GRU and LSTM layers, and the way to run one whose weights do not fit the card's shared
// memory. The inputs of a chunk of time steps are projected in one product. Each step is then a
// product with the hidden state and one kernel for all the gates. An LSTM's cell state stays in
// float32.
#include "runtime/cuda/recurrent.cuh"

namespace arenac {
namespace {

enum Part { RECURRENCE, WHOLE_CHUNK, LAST_CHUNK };

// What lies in the workspace, by rows without gaps.
struct State {
  int batch, width;
  void *hidden, *reset;
  float *cell;
  void *product;
};

struct TimeStep {
  int time;
  bool is_last;
  AcCudaTensor projections; // a sequence, with this step's at `projected_at`
  const void *projected;
  int projected_at;
};

template <typename T> __global__ void start_state(Direction direction, State state) {
  AC_GRID_STRIDE (int, at, state.batch * state.width) {
    Unit<T> unit(direction, at / state.width, at % state.width);
    CellState initial = unit.initial_state();
    if (direction.layer.x.extents[AC_CUDA_ROW - 1] == 0) unit.put_last(initial);
    store_one<T>(state.hidden, at, initial.hidden);
    state.cell[at] = initial.memory;
  }
}

template <typename T>
AC_DEVICE GateSums sums_of(const Unit<T> &unit, const State &state, const TimeStep &step) {
  int gates = gate_count(unit.layer.cell);
  GateSums sums = unit.projection_in(step.projections, step.projected, step.projected_at);
  add_to(sums, unit.by_gate(state.product, unit.row * gates * state.width, 1, gates));
  return sums;
}

// A GRU that resets first multiplies again. Meanwhile its update gate waits in the unused cell.
template <typename T> __global__ void apply_reset(Direction direction, State state, TimeStep step) {
  AC_GRID_STRIDE (int, at, state.batch * state.width) {
    Unit<T> unit(direction, at / state.width, at % state.width);
    GateSums sums = sums_of(unit, state, step);
    store_one<T>(state.reset, at, unit.reset_state(sums, load_one<T>(state.hidden, at)));
    state.cell[at] = sums.at[GRU_UPDATE];
  }
}

template <typename T> __global__ void apply_gates(Direction direction, State state, TimeStep step) {
  AC_GRID_STRIDE (int, at, state.batch * state.width) {
    Unit<T> unit(direction, at / state.width, at % state.width);
    GateSums sums = sums_of(unit, state, step);
    if (direction.layer.resets_first) sums.at[GRU_UPDATE] = state.cell[at];
    CellState next = unit.advance(step.time, sums, {load_one<T>(state.hidden, at), state.cell[at]});
    store_one<T>(state.hidden, at, next.hidden);
    state.cell[at] = next.memory;
    if (step.is_last) unit.put_last(next);
  }
}

AcCudaTensor matrix(int rows, int columns, int row_stride, int column_stride, int alignment) {
  return {{1, 1, 1, rows, columns},
          {0, 0, 0, rows > 1 ? row_stride : 0, columns > 1 ? column_stride : 0},
          alignment};
}

// A layer's sizes, and the products that it is made of.
struct Sizes {
  const AcCudaRecurrent &layer;
  int steps = layer.x.extents[AC_CUDA_ROW - 1], batch = layer.x.extents[AC_CUDA_ROW];
  int width = layer.r.extents[AC_CUDA_ROW], gates = layer.r.extents[AC_CUDA_COLUMN];
  bool projects = ac_cuda_present(&layer.w);
  AcCudaRecurrentSpace space =
      ac_cuda_recurrent_space(layer.type, batch, width, gates, projects ? layer.chunk : 0);

  AcCudaProduct product(AcCudaTensor a, AcCudaTensor b) const {
    AcCudaProduct result = {};
    result.type = layer.type;
    result.a = a;
    result.b = b;
    result.y = matrix(a.extents[AC_CUDA_ROW], gates, gates, 1, AC_CUDA_ALIGNMENT);
    return result;
  }

  AcCudaProduct recurrence() const {
    return product(matrix(batch, width, width, 1, AC_CUDA_ALIGNMENT), layer.r);
  }

  AcCudaProduct projection(int chunk) const {
    const AcCudaTensor &x = layer.x;
    int time_stride = x.strides[AC_CUDA_ROW - 1];
    int alignment = ac_cuda_realign(x.alignment, (int64_t)time_stride * ac_cuda_size(layer.type));
    AcCudaProduct result = product(matrix(batch, x.extents[AC_CUDA_COLUMN], x.strides[AC_CUDA_ROW],
                                          x.strides[AC_CUDA_COLUMN], alignment),
                                   layer.w);
    // The time steps are more rows where x allows, and otherwise a batch of products.
    bool evenly = batch == 1 || time_stride == (int64_t)batch * x.strides[AC_CUDA_ROW];
    int axis = evenly ? AC_CUDA_ROW : AC_CUDA_ROW - 1;
    if (chunk > 1 && result.a.extents[axis] == 1) {
      result.a.strides[axis] = time_stride;
      result.y.strides[axis] = batch * gates;
    }
    result.y.extents[axis] = result.a.extents[axis] *= chunk;
    result.b.extents[AC_CUDA_ROW - 1] = result.y.extents[AC_CUDA_ROW - 1];
    return result;
  }
};

void run_stepwise(AcRun *run, const Direction &direction, void *workspace) {
  const AcCudaRecurrent &layer = direction.layer;
  const AcCudaRecurrentOperands &operands = direction.operands;
  Sizes sizes = {layer};
  arenac_element_type type = layer.type;
  char *base = (char *)workspace, *projected = base + sizes.space.projected;
  State state = {sizes.batch,
                 sizes.width,
                 base + sizes.space.hidden,
                 base + sizes.space.reset,
                 (float *)(base + sizes.space.cell),
                 base + sizes.space.product};
  AcCudaProduct recurrence = sizes.recurrence();
  AcCudaTensor chunk_layout = {{}, {0, 0, sizes.batch * sizes.gates, sizes.gates, 1}, 0};
  int units = sizes.batch * sizes.width;
  auto multiply = [&](const void *vectors) {
    ac_cuda_multiply(run, RECURRENCE, &recurrence,
                     {vectors, operands.r, nullptr, nullptr, state.product});
  };
  with_type(type, [&](auto element) {
    ac_launch(run, start_state<decltype(element)>, units, direction, state);
  });

  for (int done = 0, count; done < sizes.steps; done += count) {
    count = sizes.steps - done < layer.chunk ? sizes.steps - done : layer.chunk;
    int first = layer.reverse ? sizes.steps - done - count : done;
    if (sizes.projects) {
      AcCudaProduct projection = sizes.projection(count);
      int64_t offset = (int64_t)first * layer.x.strides[AC_CUDA_ROW - 1] * ac_cuda_size(type);
      ac_cuda_multiply(
          run, count == layer.chunk ? WHOLE_CHUNK : LAST_CHUNK, &projection,
          {(const char *)operands.x + offset, operands.w, nullptr, nullptr, projected});
    }
    for (int i = 0; i < count; i++) {
      int time = layer.reverse ? first + count - 1 - i : first + i;
      bool is_last = done + i == sizes.steps - 1;
      TimeStep step = sizes.projects
                          ? TimeStep{time, is_last, chunk_layout, projected, time - first}
                          : TimeStep{time, is_last, layer.x, operands.x, time};
      with_type(type, [&](auto element) {
        multiply(state.hidden);
        if (layer.resets_first) {
          ac_launch(run, apply_reset<decltype(element)>, units, direction, state, step);
          multiply(state.reset);
        }
        ac_launch(run, apply_gates<decltype(element)>, units, direction, state, step);
      });
    }
  }
}

} // namespace
} // namespace arenac

using namespace arenac;

void ac_cuda_prepare_recurrent(AcRun *run, int step, const AcCudaRecurrent *layer, void *workspace,
                               size_t workspace_size) {
  Sizes sizes = {*layer};
  AcCudaWorkspace rest = {(char *)workspace + sizes.space.end, workspace_size - sizes.space.end};
  auto choose = [&](Part part, AcCudaProduct product) {
    if (!ac_cuda_is_thin(&product)) ac_cuda_choose(run, part, &run->cuda->cublas, &product, rest);
  };
  run->step = step;
  if (ac_cuda_is_empty(&layer->x) || fits_resident(run, *layer, 1)) return;
  choose(RECURRENCE, sizes.recurrence());
  if (!sizes.projects) return;
  choose(WHOLE_CHUNK, sizes.projection(layer->chunk));
  if (int left = sizes.steps % layer->chunk) choose(LAST_CHUNK, sizes.projection(left));
}

void ac_cuda_recurrent(AcRun *run, const AcCudaRecurrent *layer, AcCudaRecurrentOperands operands,
                       void *workspace) {
  Direction direction = {*layer, operands};
  if (layer->is_paired && fits_resident(run, *layer, 2)) return;
  if (!run_resident(run, &direction, 1, workspace)) run_stepwise(run, direction, workspace);
}

void ac_cuda_recurrent_pair(AcRun *run, const AcCudaRecurrent *first,
                            AcCudaRecurrentOperands first_operands, const AcCudaRecurrent *second,
                            AcCudaRecurrentOperands second_operands, void *workspace) {
  const Direction both[] = {{*first, first_operands}, {*second, second_operands}};
  if (!run_resident(run, both, 2, workspace))
    ac_cuda_recurrent(run, first, first_operands, workspace);
}
