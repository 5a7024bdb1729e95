// The CUDA back end's tuned steps, as generated code calls them. Each takes a description
// and device addresses, and queues its work on the run's stream. Arithmetic is in float32. A step
// has at least one result to write, but any of its inputs may be empty.
//
// This header needs nothing of CUDA, since the compiler includes it too.
#ifndef ARENAC_RUNTIME_CUDA_STEPS_H
#define ARENAC_RUNTIME_CUDA_STEPS_H

#include <stdbool.h>

#include "runtime/abi/activation.h"
#include "runtime/abi/element_type.h"
#include "runtime/abi/run.h"
#include "runtime/cuda/tuning.h"

#ifdef __cplusplus
extern "C" {
#endif

// The kernels take float32, float16 and bfloat16. Narrow products also have bytes and int32.
static inline int ac_cuda_size(arenac_element_type type) {
  if (type == ARENAC_INT8 || type == ARENAC_UINT8) return 1;
  return type == ARENAC_FLOAT32 || type == ARENAC_INT32 ? 4 : 2;
}

// Every operand has five axes. Images are [N, D, H, W, C], and matrices have three batch axes.
enum { AC_CUDA_AXES = 5, AC_CUDA_SPATIAL = 3, AC_CUDA_ROW = 3, AC_CUDA_COLUMN = 4 };
enum { AC_CUDA_ALIGNMENT = 256 };

typedef struct {
  int extents[AC_CUDA_AXES];
  int strides[AC_CUDA_AXES]; // in elements; 0 where it is broadcast or its extent is always 1
  int alignment;             // of its first element, in bytes; 0 if the operand is absent
} AcCudaTensor;

static inline bool ac_cuda_present(const AcCudaTensor *tensor) { return tensor->alignment != 0; }

static inline bool ac_cuda_is_empty(const AcCudaTensor *tensor) {
  for (int axis = 0; axis < AC_CUDA_AXES; axis++)
    if (tensor->extents[axis] <= 0) return true;
  return false;
}

// The product of the extents before an axis.
static inline int ac_cuda_count(const AcCudaTensor *tensor, int end_axis) {
  int count = 1;
  for (int axis = 0; axis < end_axis; axis++) count *= tensor->extents[axis];
  return count;
}

// What is left of an alignment after a move by any multiple of `bytes`.
static inline int ac_cuda_realign(int alignment, int64_t bytes) {
  while (bytes % alignment) alignment /= 2;
  return alignment;
}

// y = activation(a times b + bias + residual). The bias runs along y's last axis, without gaps.
typedef struct {
  arenac_element_type type;
  AcCudaTensor a, b, bias, residual, y;
  bool in_place; // y is the residual
  AcActivation activation;
} AcCudaProduct;

// cuBLASLt also takes a product of type int32, whose a and b are int8 and which has no epilogue.
static inline arenac_element_type ac_cuda_factor_type(const AcCudaProduct *product) {
  return product->type == ARENAC_INT32 ? ARENAC_INT8 : product->type;
}

// cuBLASLt strides along the last batch axis. The others take a call each, up to this many.
enum { AC_CUDA_MOST_CALLS = 16 };

// Whether a matrix product has so few rows that a warp for each column of b does it best.
static inline bool ac_cuda_is_thin(const AcCudaProduct *product) {
  return ac_cuda_count(&product->y, AC_CUDA_ROW) == 1 &&
         product->y.extents[AC_CUDA_ROW] <= AC_THIN_ROWS && product->b.strides[AC_CUDA_ROW] == 1;
}

typedef struct {
  int size[AC_CUDA_SPATIAL], stride[AC_CUDA_SPATIAL], dilation[AC_CUDA_SPATIAL];
  int pad_begin[AC_CUDA_SPATIAL], pad_end[AC_CUDA_SPATIAL];
} AcCudaWindow;

// a is the image. b is [M, size..., C / groups], or [C, size..., M / groups] when transposed.
// For the gradient of the weights, b is the gradient of the result, and y is shaped like weights.
typedef struct {
  AcCudaProduct product;
  AcCudaWindow window;
  int groups;
  bool transposed, is_weight_gradient;
} AcCudaConv;

typedef enum { AC_CUDA_MAX, AC_CUDA_SUM, AC_CUDA_AVERAGE, AC_CUDA_AVERAGE_PADDED } AcCudaPooling;

typedef struct {
  arenac_element_type type;
  AcCudaTensor x, y;
  AcCudaWindow window;
  AcCudaPooling pooling;
} AcCudaPool;

// Rows without gaps, which may be transformed in place.
typedef struct {
  arenac_element_type type;
  int count, length;
  int alignment; // the least among the step's operands
} AcCudaRows;

typedef struct {
  AcCudaRows rows;
  bool logarithm;
} AcCudaSoftmax;

// Element i of the rows goes with element i / repeat % period of a scale or a shift.
typedef struct {
  int repeat, period;
} AcCudaSpread;

typedef struct {
  AcCudaRows rows;
  AcCudaSpread scale, shift;
  bool centered;
  float epsilon;
} AcCudaNormalize;

// Past this many columns of v, several blocks read the same queries, which y must then leave alone.
enum { AC_CUDA_ATTENTION_COLUMNS = 128 };

// The numbers of the late sizes (late.h) that complete a description, which has the most keys.
typedef struct {
  int keys, past;
  int mask_offset, mask_strides[AC_CUDA_COLUMN]; // in elements
} AcCudaLateAttention;

typedef struct {
  arenac_element_type type;
  AcCudaTensor q, k, v, mask, y;
  float scale;
  bool mask_is_bool, causal, zero_nan, allows_tf32;
  bool mask_is_held; // its -65504 stands for a lower float32, which swallows any score
  // A causal query sees the keys up to its own number plus `past`: the last `window`, or 0 for all.
  int past, window;
  float cap; // a scaled score s becomes cap * tanh(s / cap); 0 for none
  // Of k and v, or 0. It is float16 under float32, or int8 with scales under either of those.
  arenac_element_type narrow_type;
  AcCudaTensor k_scale, v_scale;
  AcCudaLateAttention late;
} AcCudaAttention;

static inline arenac_element_type ac_cuda_cache_type(const AcCudaAttention *attention) {
  return attention->narrow_type ? attention->narrow_type : attention->type;
}

typedef enum { AC_CUDA_RNN, AC_CUDA_GRU, AC_CUDA_LSTM } AcCudaCell;

// Sequences are [1, 1, T, B, ...].
typedef struct {
  arenac_element_type type;
  AcCudaTensor x, w, r, h0, c0, y, last_h, last_c;
  AcCudaCell cell;
  AcActivation functions[3]; // ONNX's f, g and h
  bool reverse, pytorch_gates, coupled_forget;
  bool resets_first;                 // a GRU's reset gate comes before its candidate's product
  float clip;                        // of the gates' inputs; 0 for none
  bool clips_cell, has_long_lengths; // the lengths are int64, and not int32
  bool is_paired;                    // with the layer's other direction: see ac_cuda_recurrent_pair
  int chunk;                         // how many steps are projected at once
} AcCudaRecurrent;

typedef struct {
  const void *x, *w, *r, *bias, *h0, *c0, *reset_bias, *lengths, *peepholes;
  void *y, *last_h, *last_c;
} AcCudaRecurrentOperands;

// Where a recurrent step keeps things in its workspace, in bytes. A library may use the rest.
typedef struct {
  int64_t hidden, reset, cell, product, projected, end;
} AcCudaRecurrentSpace;

static inline int64_t ac_cuda_round_up(int64_t bytes) {
  return (bytes + AC_CUDA_ALIGNMENT - 1) / AC_CUDA_ALIGNMENT * AC_CUDA_ALIGNMENT;
}

// `gates` is the width of r, and `chunk` is 0 where nothing is projected.
static inline AcCudaRecurrentSpace ac_cuda_recurrent_space(arenac_element_type type, int64_t batch,
                                                           int64_t hidden, int64_t gates,
                                                           int64_t chunk) {
  int64_t size = ac_cuda_size(type);
  AcCudaRecurrentSpace at = {0, 0, 0, 0, 0, 0};
  at.reset = ac_cuda_round_up(batch * hidden * size);
  at.cell = gates == 3 * hidden ? 2 * at.reset : at.reset; // only a GRU resets its state
  at.product = at.cell + ac_cuda_round_up(batch * hidden * (int64_t)sizeof(float));
  at.projected = at.product + ac_cuda_round_up(batch * gates * size);
  at.end = at.projected + ac_cuda_round_up(chunk * batch * gates * size);
  // A resident layer needs only the last state and the next, for two directions.
  int64_t states = ac_cuda_round_up(4 * batch * hidden * (int64_t)sizeof(float));
  if (at.end < states) at.end = states;
  return at;
}

// An engine that `arenac tune` found quickest. A list of them ends with a NULL key.
typedef struct {
  uint64_t problem;
  const char *key;
} AcCudaPreference;

// For ac_model_prepare: the libraries first, then each step that may use one.
void ac_cuda_allow_tf32(AcRun *run);
void ac_cuda_prefer(AcRun *run, const AcCudaPreference *preferences);
void ac_cudnn_open(AcRun *run);
void ac_cublas_open(AcRun *run);
// First, for a step whose description varies. Its engines get these bytes of the arena.
void ac_cuda_prepare_varying(AcRun *run, int step, size_t workspace_offset, size_t workspace_size);
void ac_cuda_prepare_matmul(AcRun *run, int step, const AcCudaProduct *product, void *workspace,
                            size_t workspace_size);
void ac_cuda_prepare_conv(AcRun *run, int step, const AcCudaConv *conv, void *workspace,
                          size_t workspace_size);
void ac_cuda_prepare_recurrent(AcRun *run, int step, const AcCudaRecurrent *layer, void *workspace,
                               size_t workspace_size);

// An absent operand is NULL.
void ac_cuda_matmul(AcRun *run, const AcCudaProduct *product, const void *a, const void *b,
                    const void *bias, const void *residual, void *y);
void ac_cuda_conv(AcRun *run, const AcCudaConv *conv, const void *x, const void *weights,
                  const void *bias, const void *residual, void *y);
void ac_cuda_depthwise(AcRun *run, const AcCudaConv *conv, const void *x, const void *weights,
                       const void *bias, const void *residual, void *y);
void ac_cuda_pool(AcRun *run, const AcCudaPool *pool, const void *x, void *y);
void ac_cuda_softmax(AcRun *run, const AcCudaSoftmax *softmax, const void *x, void *y,
                     void *workspace);
void ac_cuda_normalize(AcRun *run, const AcCudaNormalize *normalize, const void *x,
                       const void *scale, const void *shift, void *y, void *workspace);
void ac_cuda_attention(AcRun *run, const AcCudaAttention *attention, const void *q, const void *k,
                       const void *v, const void *mask, void *y, void *workspace);
// The same, on tensor cores where it may. It stands apart because it takes long to compile.
void ac_cuda_attention_mma(AcRun *run, const AcCudaAttention *attention, const void *q,
                           const void *k, const void *v, const void *mask, void *y,
                           void *workspace);
// The same, with a narrow_type.
void ac_cuda_attention_narrow(AcRun *run, const AcCudaAttention *attention, const void *q,
                              const void *k, const void *v, const void *mask, const float *k_scale,
                              const float *v_scale, void *y, void *workspace);
void ac_cuda_recurrent(AcRun *run, const AcCudaRecurrent *layer, AcCudaRecurrentOperands operands,
                       void *workspace);
// The step of the first of two paired directions. Where the card can hold the weights of both, it
// runs both, and the second's ac_cuda_recurrent does nothing. Otherwise each step runs its own.
void ac_cuda_recurrent_pair(AcRun *run, const AcCudaRecurrent *first,
                            AcCudaRecurrentOperands first_operands, const AcCudaRecurrent *second,
                            AcCudaRecurrentOperands second_operands, void *workspace);

#ifdef __cplusplus
}
#endif
#endif
