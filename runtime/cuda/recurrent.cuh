// The cell of an RNN, GRU or LSTM, which the two ways to run a layer share: all its steps in one
// kernel (recurrent_resident.cu), or a product and a kernel for each (recurrent.cu).
#ifndef ARENAC_RUNTIME_CUDA_RECURRENT_CUH
#define ARENAC_RUNTIME_CUDA_RECURRENT_CUH

#include "runtime/abi/gates.h"
#include "runtime/cuda/element.cuh"

namespace arenac {

struct Direction {
  AcCudaRecurrent layer;
  AcCudaRecurrentOperands operands;
};

// Whether this card can hold the weights of so many directions of a layer.
bool fits_resident(AcRun *run, const AcCudaRecurrent &layer, int directions);
// False, with nothing done, if they do not fit or the driver refuses. After a refusal nothing fits.
bool run_resident(AcRun *run, const Direction *directions, int count, void *workspace);

__host__ AC_DEVICE int gate_count(AcCudaCell cell) {
  return cell == AC_CUDA_LSTM ? 4 : cell == AC_CUDA_GRU ? 3 : 1;
}

// The offset of an element of a sequence, or at time 0 of a state or a matrix.
AC_DEVICE int offset_in(const AcCudaTensor &tensor, int time, int row, int column) {
  return locate(tensor, {0, 0, time, row, column});
}

// For each gate, the products of the input and of the state, added up. A GRU's reset gate comes
// between those of its candidate, so the input's moves to the spare place.
using GateSums = Pack<float, 4>;
enum { GRU_UPDATE, GRU_RESET, GRU_RECALLED, GRU_OFFERED };
enum { LSTM_INPUT, LSTM_OUTPUT, LSTM_FORGET, LSTM_CANDIDATE };

// To be called once the input's products are in, before the state's are added.
AC_DEVICE void set_input_apart(AcCudaCell cell, GateSums &sums) {
  if (cell != AC_CUDA_GRU) return;
  sums.at[GRU_OFFERED] = sums.at[GRU_RECALLED];
  sums.at[GRU_RECALLED] = 0;
}

// Each place is a constant, so the sums stay in registers.
AC_DEVICE GateSums from_pytorchs_order(AcCudaCell cell, GateSums sums) {
  GateSums ordered;
  AC_UNROLL for (int gate = 0; gate < GateSums::width; gate++) {
    float of_lstm = sums.at[ac_gate_place(true, true, gate)],
          of_gru = sums.at[ac_gate_place(false, true, gate)];
    ordered.at[gate] = cell == AC_CUDA_LSTM ? of_lstm : of_gru;
  }
  return ordered;
}

// One copy serves all the gates, which keeps the loop over the steps short.
static inline __device__ __attribute__((noinline)) float activate_gate(AcActivation function,
                                                                       float x) {
  return activate(function, x);
}

struct CellState {
  float hidden, memory;
};

// One hidden unit in one row of the batch.
template <typename T> struct Unit {
  const AcCudaRecurrent &layer;
  const AcCudaRecurrentOperands &operands;
  int row, column;
  int64_t length = INT64_MAX;
  GateSums bias, peepholes = {};

  AC_DEVICE Unit(const Direction &direction, int own_row, int own_column)
      : layer(direction.layer), operands(direction.operands), row(own_row), column(own_column) {
    int gates = gate_count(layer.cell);
    bias = by_gate(operands.bias, 0, 1, operands.bias ? gates : 0);
    set_input_apart(layer.cell, bias);
    if (operands.reset_bias && !layer.resets_first)
      bias.at[GRU_RECALLED] = load_one<T>(operands.reset_bias, column);
    if (operands.peepholes) peepholes = by_gate(operands.peepholes, 0, 1, LSTM_CANDIDATE);
    if (operands.lengths)
      length = layer.has_long_lengths ? static_cast<const int64_t *>(operands.lengths)[row]
                                      : static_cast<const int32_t *>(operands.lengths)[row];
  }

  // This unit's elements of a vector that has the gates one after another.
  AC_DEVICE GateSums by_gate(const void *data, int offset, int stride, int gates) const {
    GateSums values = {};
    AC_UNROLL for (int gate = 0; gate < values.width; gate++) {
      int at = gate * layer.r.extents[AC_CUDA_ROW] + column;
      if (gate < gates) values.at[gate] = load_one<T>(data, offset + at * stride);
    }
    return values;
  }

  AC_DEVICE GateSums projection_in(const AcCudaTensor &tensor, const void *data, int time) const {
    GateSums sums = by_gate(data, offset_in(tensor, time, row, 0), tensor.strides[AC_CUDA_COLUMN],
                            gate_count(layer.cell));
    set_input_apart(layer.cell, sums);
    return sums;
  }

  AC_DEVICE CellState initial_state() const {
    return {operands.h0 ? load_one<T>(operands.h0, offset_in(layer.h0, 0, row, column)) : 0,
            operands.c0 ? load_one<T>(operands.c0, offset_in(layer.c0, 0, row, column)) : 0};
  }

  // The gates' functions, by ONNX's names.
  AC_DEVICE float f(float x) const { return activate_gate(layer.functions[0], x); }
  AC_DEVICE float g(float x) const { return activate_gate(layer.functions[1], x); }
  AC_DEVICE float h(float x) const { return activate_gate(layer.functions[2], x); }

  AC_DEVICE float clipped(float x) const {
    return layer.clip > 0 ? ac_clamp_f32(x, -layer.clip, layer.clip) : x;
  }

  // What a GRU that resets first multiplies for its candidate, in place of the state.
  AC_DEVICE float reset_state(GateSums sums, float hidden) const {
    return f(clipped(sums.at[GRU_RESET] + bias.at[GRU_RESET])) * hidden;
  }

  AC_DEVICE CellState gru(GateSums sums, CellState state) const {
    float update = f(clipped(sums.at[GRU_UPDATE])), recalled = sums.at[GRU_RECALLED];
    if (!layer.resets_first) recalled *= f(clipped(sums.at[GRU_RESET]));
    float candidate = g(clipped(sums.at[GRU_OFFERED] + recalled));
    return {(1 - update) * candidate + update * state.hidden, 0};
  }

  AC_DEVICE CellState lstm(GateSums sums, CellState state) const {
    auto gate = [&](int which, float memory) {
      float peep = operands.peepholes ? peepholes.at[which] * memory : 0;
      return f(clipped(sums.at[which] + peep));
    };
    float input = gate(LSTM_INPUT, state.memory);
    float forget = layer.coupled_forget ? 1 - input : gate(LSTM_FORGET, state.memory);
    float memory = forget * state.memory + input * g(clipped(sums.at[LSTM_CANDIDATE]));
    return {gate(LSTM_OUTPUT, memory) * h(layer.clips_cell ? clipped(memory) : memory), memory};
  }

  // Takes one step and stores y. Past the end of its sequence a row keeps its state and gives zero.
  AC_DEVICE CellState advance(int time, GateSums sums, CellState state) const {
    add_to(sums, bias);
    if (layer.pytorch_gates) sums = from_pytorchs_order(layer.cell, sums);
    if (time < length)
      state = layer.cell == AC_CUDA_LSTM  ? lstm(sums, state)
              : layer.cell == AC_CUDA_GRU ? gru(sums, state)
                                          : CellState{f(clipped(sums.at[0])), 0};
    put(layer.y, operands.y, time, time < length ? state.hidden : 0);
    return state;
  }

  AC_DEVICE void put_last(CellState state) const {
    put(layer.last_h, operands.last_h, 0, state.hidden);
    put(layer.last_c, operands.last_c, 0, state.memory);
  }

  AC_DEVICE void put(const AcCudaTensor &tensor, void *data, int time, float value) const {
    if (data) store_one<T>(data, offset_in(tensor, time, row, column), value);
  }
};

} // namespace arenac
#endif
