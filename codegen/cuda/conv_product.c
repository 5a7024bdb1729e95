// A convolution whose windows are one pixel, or a transposed one whose windows tile its output, is
// a matrix product over the channels:
//
//   y[pixel, tap, m] = sum over c of x[pixel, c] * weights[tap, c, m]
//
// Each axis of pixels or taps is a loop with a stride in every operand. Loops that continue one
// another are merged, the longest over pixels becomes the rows, and the rest are the batch.
#include "codegen/cuda/image.h"

enum { A, B, RESIDUAL, Y, OPERANDS };

typedef struct {
  Extent extent;
  Extent strides[OPERANDS];
} Loop;

typedef struct {
  Loop items[1 + 2 * AC_CUDA_SPATIAL];
  int count;
} Loops;

bool conv_is_pixelwise(const Node *node) {
  const ConvAttributes *conv = &node->as.conv;
  const Window *window = &conv->window;
  Shape x = node_input(node, CONV_X)->shape, y = node_output(node, 0)->shape;
  for (int axis = 0; axis < window->rank; axis++) {
    int64_t size = window->size[axis], stride = window->stride[axis];
    Extent inputs = x.dims[2 + axis], outputs = y.dims[2 + axis];
    bool fits = conv->transposed
                    ? size == stride && outputs == extent_mul(inputs, size) &&
                          (size == 1 || window->dilation[axis] == 1)
                    : size == 1 && extent_below(extent_mul(extent_sub(outputs, 1), stride), inputs);
    if (!fits || window->pad_begin[axis] != 0) return false;
  }
  return conv->groups == 1;
}

static bool continues(const Loop *outer, const Loop *inner) {
  for (int operand = 0; operand < OPERANDS; operand++)
    if (outer->strides[operand] != extent_mul(inner->extent, inner->strides[operand])) return false;
  return true;
}

// Loops are added outermost first.
static void add_loop(Loops *loops, Loop loop) {
  if (loop.extent == 1) return;
  if (loops->count && continues(&loops->items[loops->count - 1], &loop))
    loop.extent = extent_mul(loop.extent, loops->items[--loops->count].extent);
  loops->items[loops->count++] = loop;
}

static Loops find_loops(const CudaConv *conv) {
  const CudaProduct *p = &conv->product;
  Loops loops = {0};
  for (int axis = 0; axis < AC_CUDA_COLUMN; axis++) {
    int64_t stride = axis ? conv->window.stride[axis - 1] : 1;
    Extent pixels = (conv->transposed ? p->a : p->y).extents[axis];
    if (pixels == 1) continue;
    int64_t in = conv->transposed ? 1 : stride, out = conv->transposed ? stride : 1;
    add_loop(&loops, (Loop){pixels,
                            {[A] = extent_mul(in, p->a.strides[axis]),
                             [RESIDUAL] = extent_mul(out, p->residual.strides[axis]),
                             [Y] = extent_mul(out, p->y.strides[axis])}});
  }
  for (int axis = 1; axis < AC_CUDA_COLUMN; axis++)
    add_loop(&loops, (Loop){p->b.extents[axis],
                            {[B] = p->b.strides[axis],
                             [RESIDUAL] = p->residual.strides[axis],
                             [Y] = p->y.strides[axis]}});
  return loops;
}

// Of those that leave the weights where they are, if `over_pixels`. With none, a loop of one trip.
static Loop take_longest(Loops *loops, bool over_pixels) {
  int best = -1;
  for (int i = 0; i < loops->count; i++)
    if (!(over_pixels && loops->items[i].strides[B]) &&
        (best < 0 ||
         extent_largest(loops->items[i].extent) >= extent_largest(loops->items[best].extent)))
      best = i;
  if (best < 0) return (Loop){.extent = 1};
  Loop longest = loops->items[best];
  loops->items[best] = loops->items[--loops->count];
  return longest;
}

bool conv_as_product(const CudaConv *conv, CudaProduct *out_product) {
  *out_product = conv->product;
  CudaTensor *tensors[OPERANDS] = {&out_product->a, &out_product->b, &out_product->residual,
                                   &out_product->y};
  Loops loops = find_loops(conv);
  for (int axis = AC_CUDA_ROW; axis >= 0; axis--) {
    Loop loop = take_longest(&loops, axis == AC_CUDA_ROW);
    for (int operand = 0; operand < OPERANDS; operand++) {
      if (!cuda_present(tensors[operand])) continue;
      tensors[operand]->extents[axis] = loop.extent;
      tensors[operand]->strides[axis] = loop.strides[operand];
    }
  }
  const CudaTensor *weights = &conv->product.b;
  int depth_axis = conv->transposed ? 0 : AC_CUDA_COLUMN, column_axis = AC_CUDA_COLUMN - depth_axis;
  out_product->b.extents[AC_CUDA_ROW] = weights->extents[depth_axis];
  out_product->b.strides[AC_CUDA_ROW] = weights->strides[depth_axis];
  out_product->b.extents[AC_CUDA_COLUMN] = weights->extents[column_axis];
  out_product->b.strides[AC_CUDA_COLUMN] = weights->strides[column_axis];
  return loops.count == 0 &&
         extent_largest(cuda_count(&out_product->y, AC_CUDA_ROW - 1)) <= AC_CUDA_MOST_CALLS;
}
