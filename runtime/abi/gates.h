// Where a recurrent layer's gates lie among the blocks of its weights, biases and sums.
#ifndef ARENAC_RUNTIME_ABI_GATES_H
#define ARENAC_RUNTIME_ABI_GATES_H

#include "runtime/abi/scalar.h"

#include <stdbool.h>

// A gate is known by its place in ONNX's order: i, o, f, c for an LSTM, and z, r, h for a GRU.
// PyTorch has i, f, c, o and r, z, h.
AC_SCALAR int ac_gate_place(bool is_lstm, bool in_pytorchs_order, int gate) {
  if (!in_pytorchs_order) return gate;
  if (is_lstm) return gate == 0 ? 0 : gate == 1 ? 3 : gate - 1;
  return gate < 2 ? 1 - gate : gate;
}

#endif
