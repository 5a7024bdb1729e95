// The few operations that every ONNX operator is built from, with their inputs and attributes.
//
// Axes mean what they mean in ONNX (images are [N, C, H, W]); how elements lie in memory is decided
// later and is no part of the graph. An optional input that is absent is NULL in its slot.
#pragma once

#include "ir/scalar.h"
#include "ir/tensor.h"
#include "runtime/abi/narrow.h"

typedef enum {
#define PRIMITIVE(NAME, name) PRIM_##NAME,
#include "ir/primitives/list.def"
#undef PRIMITIVE
  PRIM_LIMIT
} Primitive;

typedef struct {
  Shape starts, steps, extents; // the steps are fixed
} SliceAttributes;

// `extent` positions along one axis, from start + trip * advance. The advance is 0 outside a loop.
typedef struct {
  int axis;
  Extent start;
  int64_t advance;
  Extent extent;
} Band;

typedef struct {
  DType type;
  Shape shape, order;
} BlankAttributes;

typedef struct {
  Expression expression;
  ScalarOp combine; // OP_ADD, OP_MUL, OP_MAX or OP_MIN
  Axes axes;
} ReduceAttributes;

// For scan, sort, concat, gather, scatter and softmax. An index of gather or scatter may count from
// the end; one out of range fails the run.
typedef struct {
  int axis;
  ScalarOp combine; // scan; scatter, where OP_NONE replaces
  Extent count;     // sort
  bool descending;  // sort
  bool logarithm;   // softmax
} AxisAttributes;

// Quantize is x / scale, rounded, plus zero, held within the codes. Dequantize is (x - zero) *
// scale, of the scale's type. The scale and the zero point broadcast to x. With a block they have
// x's shape, but for one position to each block of the axis.
enum { CONVERT_X, CONVERT_SCALE, CONVERT_ZERO, CONVERT_INPUTS };
typedef struct {
  DType type; // of the codes
  int bits;   // 4 where the codes use only so many of the type's, or else 0
  int axis;
  int64_t block;
} Conversion;

typedef struct {
  DType type;
  AcCodeSum sum;
} CodeSumAttributes;

// A narrow product is a matmul or a convolution whose weights are halves, or else codes that stand
// for (code - zero) * scale. The scale and the zero point are [blocks, N]. There are four forms:
//
//   x       result    sums = (x - x_zero) x (weights - zero), exactly in int32
//   floats  the same  activation(x x the weights' numbers + bias + residual)
//   codes   int32     sums + bias + residual
//   codes   float32   activation(sums * (x_scale * scale) + bias + residual)
//   codes   codes     rescale(sums + bias, scale) as `codes`, and then its `sum` with the residual
//
// A convolution's padding counts as x_zero.
enum {
  NARROW_X,
  NARROW_WEIGHTS,
  NARROW_BIAS,
  NARROW_RESIDUAL,
  NARROW_SCALE,
  NARROW_ZERO,
  NARROW_X_SCALE, // this and the next are scalars
  NARROW_X_ZERO,
  NARROW_INPUTS
};
typedef struct {
  DType type; // of the result, where x is codes
  // 4 where the weights are uint8 from 0 to 15, or else 0. A matmul's are then [(K + 1) / 2, N],
  // with an even row in the low half of each byte and the next in the high half.
  int bits;
  int64_t block;                   // rows of a matmul's weights to a scale; 0 for all
  bool rounds_input;               // a matmul first rounds each such block of x to 8 bits
  bool quantizes_input;            // a matmul first makes uint8 of x, by x_scale and x_zero
  int32_t input_zero, weight_zero; // where the input for it is absent
  AcCodes codes;
  AcCodeSum sum;
} Quantization;

// activation(A [..., M, K] x B [..., K, N] + bias [N] + residual). The leading axes broadcast. The
// residual has the result's shape. Half-precision products accumulate in float32.
enum { MATMUL_A, MATMUL_B, MATMUL_BIAS, MATMUL_RESIDUAL, MATMUL_INPUTS };
typedef struct {
  Activation activation;
  Axes within_sample; // of the result: rows that differ only along these belong to one sample
  Quantization quantization; // of a narrow one
} MatmulAttributes;

enum { MAX_SPATIAL = 3 };
typedef struct {
  int rank; // of the spatial axes
  int64_t size[MAX_SPATIAL], stride[MAX_SPATIAL], dilation[MAX_SPATIAL];
  Extent pad_begin[MAX_SPATIAL], pad_end[MAX_SPATIAL];
} Window;

// activation(conv(input_activation(x * scale [C] + shift [C]), weights) + bias [M] + residual),
// where padding is zero whatever the scale and shift, which are both present or both absent.
// Weights are [M, C / groups, size...], or [C, M / groups, size...] when transposed. A transposed
// convolution's pads crop its result, and negative ones extend it.
enum { CONV_X, CONV_WEIGHTS, CONV_BIAS, CONV_RESIDUAL, CONV_SCALE, CONV_SHIFT, CONV_INPUTS };
typedef struct {
  Window window;
  int64_t groups;
  bool transposed;
  Activation input_activation, activation;
  Quantization quantization; // of a narrow one
} ConvAttributes;

// The addend, plus the gradient of the weights of the convolution that makes a result like dy from
// x. That is never transposed, has no activation after it, and its pad_end counts for nothing.
enum {
  WEIGHT_GRADIENT_X,
  WEIGHT_GRADIENT_DY,
  WEIGHT_GRADIENT_ADDEND,
  WEIGHT_GRADIENT_SCALE,
  WEIGHT_GRADIENT_SHIFT,
  WEIGHT_GRADIENT_INPUTS
};

typedef enum {
  POOL_MAX,
  POOL_ARGMAX,         // the first maximum's int64 row-major position among the spatial axes
  POOL_TAP,            // its number among the window's taps, in window_tap_type
  POOL_SUM,            // of bytes, in int32
  POOL_AVERAGE,        // over the elements of x in the window
  POOL_AVERAGE_PADDED, // over those and the padding, but not the overhang
} PoolKind;
typedef struct {
  PoolKind kind;
  Window window;
  Extent overhang[MAX_SPATIAL]; // how far past pad_end a window may reach (ONNX's ceil_mode)
} PoolAttributes;

// Adds each element of x to every place under its window, or to the one that its tap names. The
// window is that of a transposed convolution.
enum { UNPOOL_X, UNPOOL_TAPS, UNPOOL_INPUTS };

// A weighted sum under a window of stride 1, whose padding repeats the edge of x. Each spatial axis
// has weights [size, places] of x's type, unless its size is 1, and a tap's weights multiply. A tap
// of weight zero adds nothing, even of an infinity.
enum { BLEND_X, BLEND_WEIGHTS, BLEND_INPUTS = BLEND_WEIGHTS + MAX_SPATIAL };

// How many positions of spatial axis `i` one window covers, with its gaps.
static inline int64_t window_span(const Window *window, int i) {
  return (window->size[i] - 1) * window->dilation[i] + 1;
}
int64_t window_taps(const Window *window);
static inline DType window_tap_type(const Window *window) {
  return window_taps(window) <= UINT8_MAX + 1 ? TYPE_U8 : TYPE_I64;
}
// The order of a convolution's weights with the taps outermost and axis 0 innermost.
const Shape *taps_first_order(int spatial_rank);
// The same window over exactly three axes, the added ones first and trivial.
Window window_in_3d(const Window *window);
// [N, C, spatial...] as [N, C, D, H, W], to go with window_in_3d.
Layout layout_in_3d(const Layout *layout);

typedef struct {
  Shape before, after; // none negative
} PadAttributes;

// activation((x - mean) / sqrt(variance + epsilon) * scale + shift), with vectors [C] along axis 1.
// Training adds the last two, which are the others folded: the norm is x * factor + offset.
enum {
  BATCH_NORM_X,
  BATCH_NORM_SCALE,
  BATCH_NORM_SHIFT,
  BATCH_NORM_MEAN,
  BATCH_NORM_VARIANCE,
  BATCH_NORM_FACTOR,
  BATCH_NORM_OFFSET,
  BATCH_NORM_INPUTS
};
typedef struct {
  double epsilon;
  bool own_statistics;   // the mean and variance are x's, so their gradients are part of its
  Activation activation; // none, OP_RELU or OP_CLAMP
} BatchNormAttributes;

// The addend, plus the sums of terms and of terms * x over every axis but 1, as float64 [2, C].
// With an activation, OP_RELU or OP_CLAMP, a term counts only where x * scale [C] + shift [C] lies
// strictly within its bounds.
enum {
  CHANNEL_SUMS_TERMS,
  CHANNEL_SUMS_X,
  CHANNEL_SUMS_ADDEND,
  CHANNEL_SUMS_SCALE,
  CHANNEL_SUMS_SHIFT,
  CHANNEL_SUMS_INPUTS
};

// (x - mean) / sqrt(variance + epsilon) * scale + shift over the axes from `first_axis` on. Without
// `centered` the mean counts as zero (RMS norm). Scale and shift are optional and broadcast to x.
enum { NORMALIZE_X, NORMALIZE_SCALE, NORMALIZE_SHIFT, NORMALIZE_INPUTS };
typedef struct {
  int first_axis;
  bool centered;
  double epsilon;
} NormalizeAttributes;
// Its gradient by x takes x, the scale and, in the shift's place, the gradient by its result.
enum { NORMALIZE_DY = NORMALIZE_SHIFT };

// softmax(Q [..., S, D] x K [..., T, D] transposed * scale + mask) x V [..., T, E]. The leading
// axes of K and V broadcast to Q's, and the optional mask to [..., S, T]. A bool mask adds minus
// infinity where it is false.
enum { ATTENTION_Q, ATTENTION_K, ATTENTION_V, ATTENTION_MASK, ATTENTION_INPUTS };
// K and V may each be narrower than Q, as a cache is: halves, or int8 codes with a float32 scale
// for each key, [..., T, 1]. Such a node has no gradient of its own.
enum { ATTENTION_K_SCALE = ATTENTION_INPUTS, ATTENTION_V_SCALE, ATTENTION_SCALED_INPUTS };
typedef struct {
  double scale;
  bool causal;    // query i sees only the keys up to past + i
  bool zero_nan;  // a row whose softmax is NaN, as a wholly masked one is, gets weights of zero
  Extent past;    // 0 unless it is causal; never negative
  int64_t window; // if it is causal: how many of the latest such keys a query sees; 0 for all
  double cap;     // before any mask, a scaled score s becomes cap * tanh(s / cap); 0 for none
  // Of a band of queries: how many the whole has, and what cutting it added to `past`. A kernel
  // goes by these, so that its bits do not depend on the tiling. Both are 0 for a whole.
  Extent whole_queries, first_query;
} AttentionAttributes;
static inline bool attention_is_plain(const AttentionAttributes *how) {
  return how->past == 0 && !how->window && how->cap == 0;
}
// Its gradient takes the same inputs and the gradient by its result, and gives those by Q, K and V,
// each with all the leading axes of Q. It does the softmax again, so nothing of that is kept.
enum { ATTENTION_DY = ATTENTION_INPUTS, ATTENTION_GRADIENT_INPUTS };

// One direction of one layer over x [T, B, I], with G gates in ONNX's order: i, o, f, c for an
// LSTM and z, r, h for a GRU. The outputs are every step's state [T, B, H], the last one [B, H] and
// an LSTM's last cell state. Only x and r are required.
enum {
  RECURRENT_X,
  RECURRENT_W,          // [I, G * H]; without it, x is already projected
  RECURRENT_R,          // [H, G * H]
  RECURRENT_BIAS,       // [G * H], added to the input's projection
  RECURRENT_H0,         // [B, H]
  RECURRENT_C0,         // [B, H]
  RECURRENT_RESET_BIAS, // [H], inside a GRU's reset gate when linear_before_reset
  RECURRENT_LENGTHS,    // [B] of any integer type
  RECURRENT_PEEPHOLES,  // [3 * H]
  // W and R may be narrow, as a narrow product's weights are. These are [1, G * H].
  RECURRENT_W_SCALE,
  RECURRENT_R_SCALE,
  RECURRENT_W_ZERO,
  RECURRENT_R_ZERO,
  RECURRENT_INPUTS
};
typedef enum { CELL_RNN, CELL_GRU, CELL_LSTM } Cell;
typedef struct Builder Builder;
typedef struct Value Value;
// A gate function other than the cell's usual sigmoid or tanh. `apply` is NULL for the usual one.
typedef struct {
  Value *(*apply)(Builder *b, Value *x, double alpha, double beta);
  double alpha, beta;
} GateFunction;
typedef struct {
  Cell cell;
  bool reverse, linear_before_reset, coupled_forget;
  double clip;               // 0 for none
  GateFunction functions[3]; // ONNX's f, g and h
  bool clips_cell;           // the clip also bounds the input of an LSTM's h
  // W, R and the bias have their gates in PyTorch's order, as cell_gate_place says. Only for an
  // LSTM without peepholes, and a GRU that is linear before its reset.
  bool pytorch_gates;
  bool rounds_input; // its products with codes do, a row at a time
} RecurrentAttributes;

// Back through the ticks of a layer with the usual functions, and no clip, coupling, peepholes or
// lengths. The outputs are the gradients by the sums, by the initial state and by an LSTM's initial
// cell state. Only the sums and r are required.
enum {
  // What each gate's function is applied to, [T, B, G * H]. A GRU must be linear_before_reset, and
  // has four blocks: z, r, the input's share of the candidate and the state's.
  UNWIND_SUMS,
  UNWIND_R,
  UNWIND_DY, // the gradients by the layer's outputs
  UNWIND_DH,
  UNWIND_DC,
  UNWIND_C0,
  UNWIND_PREVIOUS, // [T, B, H]: the state before each tick, which only a GRU needs
  UNWIND_INPUTS
};

// Inputs: the initial states, then tensors to slice along axis 0, one slice a trip.
// The body's parameters: the states, then the slices. Its results: the next states, then tensors to
// stack. Outputs: the last states, then the stacks [trips, ...].
typedef struct {
  Extent trips; // INT64_MAX for a conditional loop with no bound, which cannot slice or stack
  int states;
  bool conditional; // state 0 is a bool scalar, tested before each trip; unreached rows are
                    // undefined
} LoopAttributes;

typedef struct {
  DType type;            // int64 or int32
  const Tensor *extents; // of int64, each element an Extent
} SizesAttributes;

typedef union {
  Shape shape;       // reshape, broadcast
  Shape permutation; // transpose
  SliceAttributes slice;
  Band band;
  BlankAttributes blank;
  Expression map;
  ReduceAttributes reduce;
  AxisAttributes along;
  Conversion conversion;
  CodeSumAttributes code_sum;
  MatmulAttributes matmul;
  ConvAttributes conv;
  PoolAttributes pool;
  Window blend, unpool;
  BatchNormAttributes batch_norm;
  Activation activation; // channel_sums
  PadAttributes pad;
  NormalizeAttributes normalize;
  AttentionAttributes attention;
  RecurrentAttributes recurrent;
  LoopAttributes loop;
  SizesAttributes sizes;
  const Symbol *symbol; // measure
  const char *message;  // check, guard
} Attributes;

bool primitive_is_view(Primitive primitive);
const char *primitive_name(Primitive primitive);
static inline int cell_sums(Cell cell) { return cell == CELL_RNN ? 1 : 4; } // see UNWIND_SUMS
enum { MOST_GATES = 4 };
int cell_gate_place(const RecurrentAttributes *how, int gate); // from its place in ONNX's order
static inline int cell_gates(Cell cell) { return cell == CELL_LSTM ? 4 : cell == CELL_GRU ? 3 : 1; }
