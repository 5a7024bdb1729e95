// The operators of the default domain that others have their own forms of. Each takes its operands,
// reads the node's attributes by their usual names, and lies in the file of its family.
#pragma once

#include "frontend/ops/compose.h"

// A function of ir/activation.h, or Selu. The attributes' names start with `prefix`.
Value *activated(Call *call, const char *name, const char *prefix, Value *x);

// An input of rank 2, transposed if the attribute `transposed` says so.
Value *gemm_operand(Call *call, int slot, const char *name, const char *transposed);
Value *gemm_of_inputs(Call *call);

PoolAttributes read_average_pool(Call *call, const Value *image);
Value *globally_averaged(Call *call, Value *x);

Value *softmax_in_opset(Builder *b, Value *x, int axis, int64_t opset);

typedef struct {
  Value *mean, *inverse_spread; // the mean is NULL where the norm is not centered
} NormStatistics;
// What a norm of `x` subtracts and multiplies by, in float32 at least.
NormStatistics norm_statistics(Builder *b, NormalizeAttributes how, Value *x);

// The inputs of a recurrent layer.
enum {
  LAYER_X,
  LAYER_W,
  LAYER_R,
  LAYER_B,
  LAYER_LENGTHS,
  LAYER_H0,
  LAYER_C0,
  LAYER_P,
  LAYER_INPUTS
};
typedef struct {
  Cell cell;
  int depth_axis; // of W and R: the one that meets the input or the state
  // One direction's matrix [depth, G * H] of that slot, as floats. NULL where they are already.
  Value *(*decode)(Call *call, int slot, int direction, Value *matrix);
  bool rounds_input;
} LayerForm;
void import_layer(Call *call, LayerForm form);
