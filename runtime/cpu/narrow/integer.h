// Products and windows on 8-bit codes. They are exact, so every instruction set gives the same
// bits, and unless a result is float they use no floating point on a target that is portable. Every
// operand's channels, or a row's elements, are adjacent.
#ifndef ARENAC_RUNTIME_CPU_NARROW_INTEGER_H
#define ARENAC_RUNTIME_CPU_NARROW_INTEGER_H

#include "runtime/abi/activation.h"
#include "runtime/abi/narrow.h"
#include "runtime/cpu/window.h"

// What becomes of the sums, as ir/primitive.h has it. A function, so that only one is linked.
typedef struct AcSums AcSums;
typedef void AcFinish(const AcSums *sums);
AcFinish ac_finish_as_codes, ac_finish_as_floats, ac_finish_as_integers;

typedef struct {
  AcFinish *finish;
  bool signed_input, signed_weights, signed_result; // as the model has them
  bool nibbles, gives_floats;
  int32_t input_zero, weight_zero; // where there is no operand for it
  AcCodes codes;
  AcCodeSum sum;
  AcActivation activation;
} AcIntegerForm;

// Only the first three are required, and the scale unless the result is int32. The residual may be
// the result.
typedef struct {
  void *y;
  const void *x, *weights, *bias, *residual;
  const float *scale;
  const void *zero;
  const float *x_scale;
  const void *x_zero;
} AcIntegerOperands;

typedef struct {
  AcIntegerForm form;
  int64_t groups, channels, filters; // the last two count those of one group
  AcWindow window;
} AcIntegerConv;

// The weights are a matrix of signed codes with sums (layout.h) for each group and phase.
void ac_integer_conv(AcRun *run, const AcIntegerConv *conv, const AcIntegerOperands *operands);
// Each group has one channel and one filter. The weights are signed bytes,
// [groups / (4 * AC_LANES), taps, 4 * AC_LANES]; or NULL for ones, which makes a pool's sums.
void ac_integer_depthwise(AcRun *run, const AcIntegerConv *conv, const AcIntegerOperands *operands);

typedef struct {
  AcIntegerForm form;
  int64_t rows, depth, columns;
  int64_t y, x, residual; // the strides of their rows
  AcStrides weights;      // unless they are packed
  AcBatch batch;          // for y, x, the weights and the residual
} AcIntegerMatmul;

// With no workspace the weights are one packed matrix. Otherwise each is first packed there.
void ac_integer_matmul(AcRun *run, const AcIntegerMatmul *matmul, const AcIntegerOperands *operands,
                       void *workspace);
// The same from floats to floats, with packed weights. The workspace holds the unsigned codes of
// `most_rows` rows of x.
void ac_quantizing_matmul(AcRun *run, const AcIntegerMatmul *matmul,
                          const AcIntegerOperands *operands, void *workspace, int64_t most_rows);

typedef struct {
  int64_t channels;
  bool is_signed;
  AcWindow window;
} AcBytePool;

void ac_byte_max_pool(AcRun *run, const AcBytePool *pool, void *y, const void *x);

typedef struct {
  AcCodeSum sum;
  bool is_signed[2];
  int64_t length, steps[3]; // along a row of y, a and b, which may be any
  AcBatch rows;
} AcByteSum;

// `b` may be NULL, and y may be either.
void ac_byte_sum(AcRun *run, const AcByteSum *sum, void *y, const void *a, const void *b);

#endif
