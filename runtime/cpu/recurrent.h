// One direction of an RNN, GRU or LSTM layer, over a whole sequence.
#ifndef ARENAC_RUNTIME_CPU_RECURRENT_H
#define ARENAC_RUNTIME_CPU_RECURRENT_H

#include "runtime/abi/run.h"
#include "runtime/cpu/narrow_weights.h"

// Gates lie as runtime/abi/gates.h says.
typedef enum { AC_RNN, AC_GRU, AC_GRU_LINEAR_BEFORE_RESET, AC_LSTM } AcCell;
static inline int ac_cell_gates(AcCell cell) {
  return cell == AC_LSTM ? 4 : cell == AC_RNN ? 1 : 3;
}

// ONNX's gate functions. The usual ones are a sigmoid for gates, and tanh for the rest.
typedef enum {
  AC_GATE_USUAL,
  AC_GATE_SIGMOID,
  AC_GATE_TANH,
  AC_GATE_RELU,
  AC_GATE_AFFINE,
  AC_GATE_LEAKY_RELU,
  AC_GATE_THRESHOLDED_RELU,
  AC_GATE_SCALED_TANH,
  AC_GATE_HARD_SIGMOID,
  AC_GATE_ELU,
  AC_GATE_SOFTSIGN,
  AC_GATE_SOFTPLUS,
} AcGateKind;

typedef struct {
  AcGateKind kind;
  float alpha, beta;
} AcGateFunction;

typedef struct {
  int64_t step, row, column;
} AcSequence;

typedef struct {
  AcCell cell;
  bool reverse;
  int64_t steps, batch, inputs, hidden; // only the steps may be zero
  // The workspace holds the gates of so many ticks, [chunk * batch, gates * hidden], whose inputs
  // are projected together. A GRU has [batch, hidden] more.
  int64_t chunk;
  bool packed; // W and R are a packed matrix for each gate, and have no strides
  // Or else so many of R and W, in that order, are first packed into the start of the workspace.
  int packs;
  AcStrides w, r;
  AcSequence y, x;                // y's columns are adjacent, as are x's if it is projected already
  int64_t last_h, last_c, h0, c0; // the strides of their rows

  AcGateFunction functions[3]; // ONNX's f, g and h
  float clip;                  // bounds the input of f and g; 0 for none
  bool clips_cell;             // and that of an LSTM's h
  bool coupled_forget;         // an LSTM's forget gate is 1 minus its input gate
  bool pytorch_gates;
} AcRecurrent;

// Only y, x and R are required, and last_c for an LSTM. Without W, x is projected already.
// `per_unit` is a GRU's reset bias [hidden], or an LSTM's peepholes [3 * hidden].
void ac_recurrent(AcRun *run, const AcRecurrent *layer, float *y, float *last_h, float *last_c,
                  const float *x, const float *w, const float *r, const float *bias,
                  const float *h0, const float *c0, const float *per_unit, void *workspace);
// The same with narrow weights, whose groups are the gates.
void ac_narrow_recurrent(AcRun *run, const AcRecurrent *layer, float *y, float *last_h,
                         float *last_c, const float *x, const AcNarrowWeights *w,
                         const AcNarrowWeights *r, const float *bias, const float *h0,
                         const float *c0, const float *per_unit, void *workspace);

// Back through the ticks of a layer with the usual functions, other than AC_GRU. The workspace
// holds R packed, two states and, for an LSTM, one more for each tick.
typedef struct {
  AcCell cell;
  bool reverse;
  int64_t steps, batch, hidden; // only the steps may be zero
  AcStrides r;
  // The columns of all these are adjacent. The sums are what the gates' functions are applied to.
  // A GRU's are z, r, the input's share of the candidate and the state's.
  AcSequence d_sums, sums, dy, previous;
  int64_t dh0, dc0, dh, dc, c0; // the strides of their rows
  bool pytorch_gates;
} AcRecurrentGradient;

// From the gradients by y and by the last states to those by the sums, which may overwrite the
// sums, and by the initial states. Only the sums and R are required, and a GRU's previous states.
void ac_recurrent_gradient(AcRun *run, const AcRecurrentGradient *layer, float *d_sums, float *dh0,
                           float *dc0, const float *sums, const float *r, const float *dy,
                           const float *dh, const float *dc, const float *c0, const float *previous,
                           void *workspace);

#endif
