// The only way to make nodes. Building checks the inputs, infers the outputs and fails with the
// cause if they do not fit. It also folds: when every input is constant, so is the result, and no
// node is made. Nor is one made for a view or a cast that changes nothing, or for an empty result.
//
// Folding never widens a large 8- or 16-bit weight, and stops at the limits below; such work is
// left for run time. Axes are never negative here.
//
// Where sizes vary, arithmetic on them folds into a `sizes` node, and work on constants folds at
// the largest sizes (see value_at_largest). Extents that must agree, and are not provably the same,
// are made so by build_conform.
#pragma once

#include "ir/graph.h"

#define MAX_FOLDED_GROWTH ((int64_t)64 << 20) // bytes by which a result may exceed its inputs
#define MAX_FOLDING_WORK ((int64_t)1 << 28)   // element operations for one node
enum { MAX_NODES = 2000000, MAX_REGION_DEPTH = 32 };

struct Builder {
  Graph *graph;
  Region *region;
  Node *before; // NULL appends
  Origins origins;
  const char *rule;
  Phase phase;
};

// Builds just before `node`, on behalf of its origins.
Builder builder_at(Graph *graph, Node *node, const char *rule);
// Builds into a new region, to be finished by build_yield and given to build_if or build_loop.
Builder builder_nested(const Builder *outer);

// The general form of all that follows. `inputs` may stop short of the last optional slots.
Values build_node(Builder *b, Primitive primitive, const Attributes *attributes, Values inputs);

// Constants.
Value *build_constant(Builder *b, const Tensor *tensor);
Value *build_scalar(Builder *b, DType type, Scalar value);
Value *build_number(Builder *b, DType type, double number);
Value *build_filled(Builder *b, DType type, Shape shape, double number);
Value *build_ints(Builder *b, const int64_t *numbers, int64_t count); // int64 [count]
// int64 positions along `axis`, shaped to broadcast at that rank: [1, ..., extent, ..., 1].
Value *build_iota(Builder *b, int rank, int axis, Extent extent);

// Sizes that vary.
enum { MAX_SIZES = 64 }; // elements of one `sizes` node
// An int64 tensor of a fixed shape, in row-major order. It is a constant if none of them varies.
Value *build_sizes(Builder *b, Shape shape, const Extent *extents);
Value *build_extent(Builder *b, DType type, Extent extent); // a scalar of any type
// The elements of a small integer constant or of a `sizes` node, in row-major order; else NULL.
const Extent *value_extents(Context *cx, const Value *value);
// A new symbol, which takes the value of an int64 scalar. The run tests only that it is from
// `least` to the ceiling's largest, so whatever varies in `ceiling` must hold by construction.
Extent build_measure(Builder *b, Value *count, const char *name, int64_t least, Extent ceiling);
// Each does nothing if it always holds, fails if it never does, and else leaves it to the run.
void build_require_at_most(Builder *b, Extent left, Extent right, const char *format, ...)
    PRINTF_LIKE(4, 5);
void build_require_equal(Builder *b, Extent left, Extent right, const char *format, ...)
    PRINTF_LIKE(4, 5);
// `x` with its axis spelled as `extent`, which the run then requires it to be. One that never can
// be is left as it is, for the node that reads it to refuse.
Value *build_conform_axis(Builder *b, Value *x, int axis, Extent extent);
Value *build_conform(Builder *b, Value *x, Shape shape); // its last axes, other than those of 1
// Conforms values to each other, but for the axes in `except`, so that they broadcast. Axes count
// from the end, where bit 0 is the last.
Values build_conform_all(Builder *b, Values values, Axes except);
Extent extent_preferred(Extent a, Extent b); // of two that must be equal: the one to go on with

// Views.
Value *build_reshape(Builder *b, Value *x, Shape shape);
Value *build_squeeze(Builder *b, Value *x, Axes axes);
Value *build_unsqueeze(Builder *b, Value *x, int axis);
// A vector of [C], shaped to broadcast along axis 1 of `image`.
Value *build_per_channel(Builder *b, Value *vector, const Value *image);
Value *build_transpose(Builder *b, Value *x, Shape permutation);
Value *build_move_axis(Builder *b, Value *x, int from, int to);
Value *build_slice(Builder *b, Value *x, Shape starts, Shape steps, Shape extents);
Value *build_narrow(Builder *b, Value *x, int axis, Extent start, Extent extent);
Value *build_pick(Builder *b, Value *x, int axis, Extent position); // drops the axis
Value *build_flip(Builder *b, Value *x, int axis);
Value *build_broadcast(Builder *b, Value *x, Shape shape);

// Elementwise operations. Operands broadcast, and must be of one type.
Value *build_unary(Builder *b, ScalarOp op, Value *x);
Value *build_binary(Builder *b, ScalarOp op, Value *x, Value *y);
Value *build_ternary(Builder *b, ScalarOp op, Value *x, Value *y, Value *z); // OP_SELECT too
Value *build_with_number(Builder *b, ScalarOp op, Value *x, double y);
Value *build_cast(Builder *b, Value *x, DType type);
Value *build_bitcast(Builder *b, Value *x, DType type);
Value *build_activation(Builder *b, Activation activation, Value *x);
Value *build_copy(Builder *b, Value *x); // a node even when x is constant

Value *build_reduce(Builder *b, ScalarOp combine, Value *x, Axes axes);
Value *build_mean(Builder *b, Value *x, Axes axes); // the sum, divided
Value *build_scan(Builder *b, ScalarOp combine, Value *x, int axis);
Value *build_sort(Builder *b, Value *x, int axis, Extent count, bool descending);
Value *build_concat(Builder *b, Values parts, int axis);
Value *build_stack(Builder *b, Values parts, int axis);
// The indices broadcast together, and their shape replaces the axes that they index.
Value *build_gather(Builder *b, Value *data, int axis, Values indices);
// The updates broadcast to the shape that the same gather would have.
Value *build_scatter(Builder *b, ScalarOp combine, Value *data, int axis, Values indices,
                     Value *updates);
Value *build_matmul(Builder *b, Value *x, Value *y); // both of rank 2 or more
Value *build_conv(Builder *b, ConvAttributes conv, Value *x, Value *weights, Value *bias);
Value *build_pool(Builder *b, PoolAttributes pool, Value *x);

Value *build_pad(Builder *b, Value *x, Shape before, Shape after, Value *fill);
Value *build_batch_norm(Builder *b, Values x_scale_shift_mean_variance, double epsilon);
// Of each channel of x, from one pass, in float64. No gradient passes through them: a batch norm
// with `own_statistics` accounts for it.
typedef struct {
  Value *mean, *variance, *count;
} Statistics;
Statistics build_statistics(Builder *b, Value *x);
Value *build_softmax(Builder *b, Value *x, int axis, bool logarithm);
Value *build_normalize(Builder *b, NormalizeAttributes how, Value *x, Value *scale, Value *shift);
Value *build_attention(Builder *b, AttentionAttributes how, Value *q, Value *k, Value *v,
                       Value *mask);
Values build_recurrent(Builder *b, RecurrentAttributes how, Values inputs);
Value *build_dropout(Builder *b, Value *x, Value *key, Value *ratio);

Value *build_slide(Builder *b, Value *x, Band band);
Value *build_blank(Builder *b, DType type, Shape shape, Shape order);
Value *build_update(Builder *b, Value *whole, Value *part, Band band);

void build_check(Builder *b, Value *condition, const char *message);
void build_yield(Builder *b, Values results);
// These two never fold: a caller that knows the condition builds the one branch itself.
Values build_if(Builder *b, Value *condition, Region *then_region, Region *else_region);
Values build_loop(Builder *b, LoopAttributes loop, Values inputs, Region *body);

// What `node` computes, from simpler primitives, or no values if it is as simple as it gets. A
// matmul or convolution sheds its residual, activations, scale and shift.
Values build_decomposed(Builder *b, const Node *node);
