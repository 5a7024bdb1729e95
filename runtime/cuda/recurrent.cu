// One direction of an RNN, GRU or LSTM layer. The inputs of a chunk of time steps are projected in
// one product. Each step is then a product with the hidden state and one kernel for all the gates.
// An LSTM's cell state stays in float32.
#include "runtime/cuda/element.cuh"

namespace arenac {
namespace {

enum Part { RECURRENCE, WHOLE_CHUNK, LAST_CHUNK };

// A batch of vectors, one a row. They are absent if `data` is NULL.
template <typename Data> struct Vectors {
  Data *data;
  int row_stride, column_stride;
  AC_DEVICE int at(int row, int column) const { return row * row_stride + column * column_stride; }
};

// The vectors of a sequence at one time, or those of a state.
template <typename Data>
Vectors<Data> vectors_of(arenac_element_type type, const AcCudaTensor &tensor, Data *data,
                         int time = 0) {
  int64_t offset = (int64_t)time * tensor.strides[AC_CUDA_ROW - 1] * ac_cuda_size(type);
  return {data ? (Data *)((const char *)data + offset) : nullptr, tensor.strides[AC_CUDA_ROW],
          tensor.strides[AC_CUDA_COLUMN]};
}

// What lies in the workspace, by rows without gaps.
struct State {
  int batch, width;
  void *hidden;
  float *cell;
  void *product;
};

struct TimeStep {
  Vectors<const void> projected;
  const void *bias, *reset_bias;
  Vectors<void> y, last_h, last_c;
};

template <typename T>
__global__ void start_state(State state, Vectors<const void> h0, Vectors<const void> c0) {
  AC_GRID_STRIDE (int, unit, state.batch * state.width) {
    int row = unit / state.width, column = unit % state.width;
    store_one<T>(state.hidden, unit, h0.data ? load_one<T>(h0.data, h0.at(row, column)) : 0);
    state.cell[unit] = c0.data ? load_one<T>(c0.data, c0.at(row, column)) : 0;
  }
}

template <typename T> __global__ void apply_gates(AcCudaCell cell, State state, TimeStep step) {
  int width = state.width, gates = cell == AC_CUDA_LSTM ? 4 : cell == AC_CUDA_GRU ? 3 : 1;
  AC_GRID_STRIDE (int, unit, state.batch * width) {
    int row = unit / width, column = unit % width;
    auto from_input = [&](int gate) {
      int at = gate * width + column;
      float projected = load_one<T>(step.projected.data, step.projected.at(row, at));
      return step.bias ? projected + load_one<T>(step.bias, at) : projected;
    };
    auto from_state = [&](int gate) {
      return load_one<T>(state.product, (row * gates + gate) * width + column);
    };
    auto sigmoid_gate = [&](int gate) {
      return ac_sigmoid_f32(from_input(gate) + from_state(gate));
    };
    auto tanh_gate = [&](int gate) { return ac_tanh_f32(from_input(gate) + from_state(gate)); };
    auto put = [&](Vectors<void> to, float value) {
      if (to.data) store_one<T>(to.data, to.at(row, column), value);
    };

    float hidden;
    if (cell == AC_CUDA_LSTM) {
      float memory = sigmoid_gate(2) * state.cell[unit] + sigmoid_gate(0) * tanh_gate(3);
      hidden = sigmoid_gate(1) * ac_tanh_f32(memory);
      state.cell[unit] = memory;
      put(step.last_c, memory);
    } else if (cell == AC_CUDA_GRU) {
      float update = sigmoid_gate(0), recalled = from_state(2);
      if (step.reset_bias) recalled += load_one<T>(step.reset_bias, column);
      float candidate = ac_tanh_f32(from_input(2) + sigmoid_gate(1) * recalled);
      hidden = (1 - update) * candidate + update * load_one<T>(state.hidden, unit);
    } else {
      hidden = tanh_gate(0);
    }
    store_one<T>(state.hidden, unit, hidden);
    put(step.y, hidden);
    put(step.last_h, hidden);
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
  choose(RECURRENCE, sizes.recurrence());
  if (!sizes.projects) return;
  choose(WHOLE_CHUNK, sizes.projection(layer->chunk));
  if (int left = sizes.steps % layer->chunk) choose(LAST_CHUNK, sizes.projection(left));
}

void ac_cuda_recurrent(AcRun *run, const AcCudaRecurrent *layer, const void *x, const void *w,
                       const void *r, const void *bias, const void *h0, const void *c0,
                       const void *reset_bias, void *y, void *last_h, void *last_c,
                       void *workspace) {
  Sizes sizes = {*layer};
  arenac_element_type type = layer->type;
  char *base = (char *)workspace, *projected = base + sizes.space.projected;
  State state = {sizes.batch, sizes.width, base + sizes.space.hidden,
                 (float *)(base + sizes.space.cell), base + sizes.space.product};
  AcCudaProduct recurrence = sizes.recurrence();
  AcCudaTensor chunk_layout = {{}, {0, 0, sizes.batch * sizes.gates, sizes.gates, 1}, 0};
  int units = sizes.batch * sizes.width;
  with_type(type, [&](auto element) {
    ac_launch(run, start_state<decltype(element)>, units, state, vectors_of(type, layer->h0, h0),
              vectors_of(type, layer->c0, c0));
  });

  for (int done = 0, count; done < sizes.steps; done += count) {
    count = sizes.steps - done < layer->chunk ? sizes.steps - done : layer->chunk;
    int first = layer->reverse ? sizes.steps - done - count : done;
    if (w) {
      AcCudaProduct projection = sizes.projection(count);
      const void *inputs = vectors_of(type, layer->x, x, first).data;
      ac_cuda_multiply(run, count == layer->chunk ? WHOLE_CHUNK : LAST_CHUNK, &projection,
                       {inputs, w, nullptr, nullptr, projected});
    }
    for (int i = 0; i < count; i++) {
      int time = layer->reverse ? first + count - 1 - i : first + i;
      bool last = done + i == sizes.steps - 1;
      TimeStep step = {w ? vectors_of<const void>(type, chunk_layout, projected, time - first)
                         : vectors_of(type, layer->x, x, time),
                       bias,
                       reset_bias,
                       vectors_of(type, layer->y, y, time),
                       vectors_of(type, layer->last_h, last ? last_h : nullptr),
                       vectors_of(type, layer->last_c, last ? last_c : nullptr)};
      ac_cuda_multiply(run, RECURRENCE, &recurrence,
                       {state.hidden, r, nullptr, nullptr, state.product});
      with_type(type, [&](auto element) {
        ac_launch(run, apply_gates<decltype(element)>, units, layer->cell, state, step);
      });
    }
  }
}
