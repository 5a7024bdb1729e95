// One direction of an RNN, GRU or LSTM layer with the usual gate functions, over a whole sequence.
#ifndef ARENAC_RUNTIME_CPU_RECURRENT_H
#define ARENAC_RUNTIME_CPU_RECURRENT_H

#include "runtime/abi/run.h"
#include "runtime/cpu/operands.h"

// Gates come in ONNX's order: i, o, f, c for an LSTM, and z, r, h for a GRU.
typedef enum { AC_RNN, AC_GRU, AC_GRU_LINEAR_BEFORE_RESET, AC_LSTM } AcCell;

typedef struct {
  int64_t step, row, column;
} AcSequence;

typedef struct {
  AcCell cell;
  bool reverse;
  int64_t steps, batch, inputs, hidden; // none zero
  // The workspace holds the gates of so many steps, [chunk * batch, gates * hidden], whose inputs
  // are projected together. A GRU has [batch, hidden] more.
  int64_t chunk;
  bool packed; // W and R are a packed matrix for each gate, and have no strides
  AcStrides w, r;
  AcSequence y, x;                // y's columns are adjacent, as are x's if it is projected already
  int64_t last_h, last_c, h0, c0; // the strides of their rows
} AcRecurrent;

// Only y, x and R are required, and last_c for an LSTM. Without W, x is projected already.
void ac_recurrent(AcRun *run, const AcRecurrent *layer, float *y, float *last_h, float *last_c,
                  const float *x, const float *w, const float *r, const float *bias,
                  const float *h0, const float *c0, const float *reset_bias, void *workspace);

#endif
