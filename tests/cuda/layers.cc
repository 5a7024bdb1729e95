// Trials of recurrent layers: resident and step by step, alone and in pairs, with every attribute.
#include <algorithm>

#include "tests/cuda/trial.h"

namespace {

using Numbers = std::vector<double>;

double sigmoid(double x) { return 1 / (1 + exp(-x)); }

// One direction, with random weights and attributes.
struct Layer {
  AcCudaRecurrent how = {};
  int steps, batch, hidden, gates;
  Tensor x, w, r, bias, h0, c0, reset_bias, peepholes, y, last_h, last_c;
  std::vector<int64_t> lengths;
  const void *lengths_address = nullptr;

  Layer(Trial &trial, AcCudaCell cell, bool resets_first, const Tensor &input, int units,
        bool projects, bool is_paired)
      : steps(input.extents()[2]), batch(input.extents()[3]), hidden(units),
        gates(units * gates_of(cell)), x(input), lengths(batch, steps) {
    int inputs = x.extents()[4];
    bool lstm = cell == AC_CUDA_LSTM;
    auto weights = [&](int rows) {
      return trial.tensor({1, 1, 1, rows, gates}, 1 / sqrt(rows),
                          {trial.chance() ? Order::COLUMNS : Order::ROWS});
    };
    auto state = [&](bool wanted) {
      return wanted ? trial.tensor({1, 1, 1, batch, hidden}) : Tensor();
    };
    if (projects) w = weights(inputs);
    r = weights(hidden);
    if (trial.chance()) bias = trial.vector(gates);
    if (cell == AC_CUDA_GRU && !resets_first && trial.chance()) reset_bias = trial.vector(hidden);
    if (lstm && trial.chance(3)) peepholes = trial.vector(3 * hidden);
    h0 = state(trial.chance()), c0 = state(lstm && trial.chance());
    last_h = state(!trial.chance(4)), last_c = state(lstm);
    y = inputs == hidden && !is_paired && trial.chance()
            ? x
            : trial.tensor({1, 1, steps, batch, hidden});
    how = {trial.type, x.shape, w.shape,      r.shape,      h0.shape,
           c0.shape,   y.shape, last_h.shape, last_c.shape, cell};
    how.functions[0] = {cell == AC_CUDA_RNN ? AC_TANH : AC_SIGMOID};
    how.functions[1] = how.functions[2] = {AC_TANH};
    how.reverse = trial.chance();
    how.coupled_forget = lstm && trial.chance(4);
    how.resets_first = resets_first;
    how.clip = trial.chance(3) ? 0.5f : 0;
    how.clips_cell = trial.chance();
    how.is_paired = is_paired;
    how.chunk = trial.between(1, steps);
    if (trial.chance(3)) shorten(trial);
  }

  static int gates_of(AcCudaCell cell) {
    return cell == AC_CUDA_LSTM ? 4 : cell == AC_CUDA_GRU ? 3 : 1;
  }

  void shorten(Trial &trial) {
    how.has_long_lengths = trial.chance();
    size_t size = how.has_long_lengths ? sizeof(int64_t) : sizeof(int32_t);
    std::vector<uint8_t> bytes(batch * size);
    for (int row = 0; row < batch; row++)
      lengths[row] = bytes[row * size] = trial.between(0, steps);
    lengths_address = trial.bytes(bytes);
  }

  AcCudaRecurrentOperands operands() const {
    return {x.address,         w.address,  r.address,          bias.address,
            h0.address,        c0.address, reset_bias.address, lengths_address,
            peepholes.address, y.address,  last_h.address,     last_c.address};
  }

  double clipped(double value) const {
    return how.clip > 0 ? std::clamp<double>(value, -how.clip, how.clip) : value;
  }

  // Moves one row's states on by the input at `time`.
  void advance(int time, int row, Numbers &h, Numbers &c) const {
    Numbers input(gates), state(gates);
    for (int g = 0; g < gates; g++) {
      input[g] = bias[{0, 0, 0, 0, g}] + (w.address ? 0 : x[{0, 0, time, row, g}]);
      for (int i = 0; w.address && i < w.shape.extents[AC_CUDA_ROW]; i++)
        input[g] += x[{0, 0, time, row, i}] * w[{0, 0, 0, i, g}];
      for (int i = 0; i < hidden; i++) state[g] += h[i] * r[{0, 0, 0, i, g}];
    }
    Numbers recalled(hidden);
    for (int from = 0; how.cell == AC_CUDA_GRU && from < hidden; from++) {
      double reset = sigmoid(clipped(input[hidden + from] + state[hidden + from]));
      if (!how.resets_first)
        recalled[from] = reset * (state[2 * hidden + from] + reset_bias[{0, 0, 0, 0, from}]);
      for (int i = 0; how.resets_first && i < hidden; i++)
        recalled[i] += reset * h[from] * r[{0, 0, 0, from, 2 * hidden + i}];
    }
    for (int i = 0; i < hidden; i++) {
      auto gate = [&](int n) {
        int g = n * hidden + i;
        return clipped(input[g] + state[g] + (n < 3 ? peepholes[{0, 0, 0, 0, g}] * c[i] : 0));
      };
      if (how.cell == AC_CUDA_RNN) {
        h[i] = tanh(gate(0));
      } else if (how.cell == AC_CUDA_GRU) {
        double candidate = tanh(clipped(input[2 * hidden + i] + recalled[i]));
        h[i] = candidate + sigmoid(gate(0)) * (h[i] - candidate);
      } else {
        double admitted = sigmoid(gate(0)),
               kept = how.coupled_forget ? 1 - admitted : sigmoid(gate(2));
        c[i] = kept * c[i] + admitted * tanh(gate(3));
        h[i] = sigmoid(gate(1)) * tanh(how.clips_cell ? clipped(c[i]) : c[i]);
      }
    }
  }

  void check(Trial &trial) const {
    std::vector<Numbers> h(batch), c(batch), history((size_t)steps * batch, Numbers(hidden));
    for (int row = 0; row < batch; row++) {
      for (int i = 0; i < hidden; i++) {
        h[row].push_back(h0[{0, 0, 0, row, i}]);
        c[row].push_back(c0[{0, 0, 0, row, i}]);
      }
      for (int i = 0, length = (int)lengths[row]; i < length; i++) {
        int time = how.reverse ? length - 1 - i : i;
        advance(time, row, h[row], c[row]);
        history[time * batch + row] = h[row];
      }
    }
    trial.expect(y, [&](Index at) { return history[at[2] * batch + at[3]][at[4]]; });
    trial.expect(last_h, [&](Index at) { return h[at[3]][at[4]]; });
    trial.expect(last_c, [&](Index at) { return c[at[3]][at[4]]; });
  }
};

} // namespace

// On a small card the largest batch and the widest input cannot be resident, and the batch of 300
// only one direction at a time.
void try_recurrent(Trial &trial) {
  int steps = trial.between(1, 5), batch = trial.one_of({1, 2, 6, 6, 19, 19, 300, 600});
  int hidden = trial.width(batch < 300 ? 40 : 8);
  AcCudaCell cell = (AcCudaCell)trial.between(AC_CUDA_RNN, AC_CUDA_LSTM);
  bool projects = !trial.chance(4), is_paired = trial.chance(3);
  bool resets_first = cell == AC_CUDA_GRU && trial.chance();
  int gates = hidden * Layer::gates_of(cell);
  int inputs = !projects                    ? gates
               : batch <= 2 && hidden <= 16 ? 3200
               : trial.chance()             ? hidden
                                            : trial.width(48);
  Tensor x = trial.tensor({1, 1, steps, batch, inputs});
  std::vector<Layer> layers;
  for (int i = 0; i <= is_paired; i++)
    layers.emplace_back(trial, cell, resets_first, x, hidden, projects, is_paired);
  const Layer &first = layers.front(), &last = layers.back();
  int chunk = projects ? std::max(first.how.chunk, last.how.chunk) : 0;
  int64_t least = ac_cuda_recurrent_space(trial.type, batch, hidden, gates, chunk).end;
  AcCudaWorkspace room = trial.workspace(least + trial.one_of({0, 4096}));
  trial.run(
      [&](AcRun *run) {
        if (trial.uses_libraries) ac_cublas_open(run);
        for (int step = 0; step <= is_paired; step++)
          ac_cuda_prepare_recurrent(run, step, &layers[step].how, room.address, room.size);
      },
      [&](AcRun *run) {
        if (is_paired) {
          ac_cuda_recurrent_pair(run, &first.how, first.operands(), &last.how, last.operands(),
                                 room.address);
          ac_reach(run, 1);
        }
        ac_cuda_recurrent(run, &last.how, last.operands(), room.address);
      });
  for (const Layer &layer : layers) layer.check(trial);
}
