// The steps whose weights are codes or halves, as generated code calls them. The comment on
// Quantization in ir/primitive.h has their four forms.
#ifndef ARENAC_RUNTIME_CUDA_NARROW_STEPS_H
#define ARENAC_RUNTIME_CUDA_NARROW_STEPS_H

#include "runtime/abi/narrow.h"
#include "runtime/cuda/steps.h"

#ifdef __cplusplus
extern "C" {
#endif

// A matrix product is described as a convolution of one tap, whose pixels are its batch and rows.
typedef struct {
  // Its type is that of the result. The bias, the residual and y have no gaps along their last
  // axis. Strides count elements, even of four bits, where the even one is the low half of a byte.
  AcCudaConv conv;
  arenac_element_type x_type, weight_type, scale_type;
  int weight_bits; // that each takes in memory
  int block;       // of the depth, to one scale; 0 for all of it
  // Present where a matrix product's weights differ along its batch, whose strides it has.
  AcCudaTensor matrices;
  AcCudaTensor scale, zero;    // [blocks, columns]
  int input_zero, weight_zero; // where the operand for it is absent
  AcCodes codes;
  AcCodeSum sum;
} AcCudaNarrow;

// An absent operand is NULL.
typedef struct {
  const void *x, *weights, *bias, *residual, *scale, *zero, *x_scale, *x_zero;
  void *y;
} AcCudaNarrowOperands;

void ac_cuda_narrow_codes(AcRun *run, const AcCudaNarrow *narrow, AcCudaNarrowOperands operands);
void ac_cuda_narrow_floats(AcRun *run, const AcCudaNarrow *narrow, AcCudaNarrowOperands operands);
// Of codes or floats, with a group for each channel of both images.
void ac_cuda_narrow_depthwise(AcRun *run, const AcCudaNarrow *narrow,
                              AcCudaNarrowOperands operands);

// Codes by int8 weights on cuBLASLt, which is left to ac_cuda_narrow_codes where it has no engine.
// The product has one group and one matrix of weights, and is not transposed.
typedef struct {
  AcCudaNarrow narrow;
  int least_rows;    // that repay the extra launches
  int64_t own_bytes; // of the workspace, by ac_cuda_narrow_space. The library has the rest.
} AcCudaNarrowCublas;

// What the library's integer kernels want the depth and the columns to be multiples of.
enum { AC_CUDA_CUBLAS_DEPTH = 16, AC_CUDA_CUBLAS_COLUMNS = 4 };

// Where that step keeps things in its workspace, in bytes. The rows of x come first.
typedef struct {
  int64_t sums, line_totals, end;
} AcCudaNarrowSpace;

static inline AcCudaNarrowSpace ac_cuda_narrow_space(int64_t rows, int64_t depth, int64_t columns) {
  AcCudaNarrowSpace at = {ac_cuda_round_up(rows * depth), 0, 0};
  at.line_totals = at.sums + ac_cuda_round_up(rows * columns * (int64_t)sizeof(int32_t));
  at.end = at.line_totals + ac_cuda_round_up((rows + columns) * (int64_t)sizeof(int32_t));
  return at;
}

void ac_cuda_prepare_narrow(AcRun *run, int step, const AcCudaNarrowCublas *product,
                            void *workspace, size_t workspace_size);
void ac_cuda_narrow_cublas(AcRun *run, const AcCudaNarrowCublas *product,
                           AcCudaNarrowOperands operands, void *workspace);

#ifdef __cplusplus
}
#endif
#endif
