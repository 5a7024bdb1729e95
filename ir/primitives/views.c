// Reshape, transpose, slice and broadcast: new strides over the same elements.
#include "ir/descriptor.h"

bool view_apply(const Node *view, const Layout *input, Layout *out) {
  const Attributes *as = &view->as;
  switch (view->primitive) {
  case PRIM_RESHAPE: return layout_reshape(input, as->shape, out);
  case PRIM_TRANSPOSE: *out = layout_transpose(input, as->permutation); break;
  case PRIM_SLICE:
    *out = layout_slice(input, as->slice.starts, as->slice.steps, as->slice.extents);
    break;
  case PRIM_SLIDE: *out = band_layout(&as->band, input, 0); break;
  default: *out = layout_broadcast(input, as->shape);
  }
  return true;
}

static const Tensor *evaluate_view(Context *cx, const Node *node, const Tensor *const *inputs) {
  const Tensor *x = inputs[0];
  Layout layout;
  while (!view_apply(node, &x->layout, &layout)) x = tensor_dense(cx, x);
  return tensor_view(cx, x, layout);
}

static void infer_reshape(Context *cx, const Node *node, Signature *out) {
  const Value *x = node_input(node, 0);
  signature_add(cx, out, x->type, node->as.shape);
  if (shape_count(node->as.shape) != shape_count(x->shape))
    fail(cx, "%s cannot be reshaped to %s", shape_text(cx, x->shape),
         shape_text(cx, node->as.shape));
}

static void infer_transpose(Context *cx, const Node *node, Signature *out) {
  const Value *x = node_input(node, 0);
  const Shape permutation = node->as.permutation;
  Axes seen = 0;
  for (int i = 0; i < permutation.rank; i++)
    if (permutation.dims[i] >= 0 && permutation.dims[i] < permutation.rank)
      seen |= axis_bit((int)permutation.dims[i]);
  if (permutation.rank != x->shape.rank || seen != axes_between(0, x->shape.rank))
    fail(cx, "%s is no permutation of the axes of %s", shape_text(cx, permutation),
         shape_text(cx, x->shape));
  signature_add(cx, out, x->type, shape_permute(x->shape, permutation));
}

static void infer_slice(Context *cx, const Node *node, Signature *out) {
  const Value *x = node_input(node, 0);
  const SliceAttributes *slice = &node->as.slice;
  const int rank = x->shape.rank;
  signature_add(cx, out, x->type, slice->extents);
  bool fits =
      slice->starts.rank == rank && slice->steps.rank == rank && slice->extents.rank == rank;
  for (int axis = 0; fits && axis < rank; axis++) {
    if (slice->extents.dims[axis] == 0) continue;
    const int64_t first = slice->starts.dims[axis], limit = x->shape.dims[axis];
    const int64_t last = checked_add(
        cx, first, checked_mul(cx, slice->steps.dims[axis], slice->extents.dims[axis] - 1));
    fits = first >= 0 && first < limit && last >= 0 && last < limit;
  }
  if (!fits)
    fail(cx, "a slice of %s from %s in steps of %s does not lie within %s",
         shape_text(cx, slice->extents), shape_text(cx, slice->starts),
         shape_text(cx, slice->steps), shape_text(cx, x->shape));
}

static void infer_broadcast(Context *cx, const Node *node, Signature *out) {
  signature_add(cx, out, node_input(node, 0)->type, node->as.shape);
  expect_broadcast(cx, node_input(node, 0), node->as.shape, "the input");
}

static void print_transpose(const Node *node, Text *out) {
  text_print(out, " %s", shape_text(out->cx, node->as.permutation));
}

static void print_slice(const Node *node, Text *out) {
  text_print(out, " from=%s step=%s", shape_text(out->cx, node->as.slice.starts),
             shape_text(out->cx, node->as.slice.steps));
}

const Descriptor reshape_descriptor = {"reshape", 1, 1, infer_reshape, evaluate_view};
const Descriptor transpose_descriptor = {
    "transpose", 1, 1, infer_transpose, evaluate_view, .print = print_transpose};
const Descriptor slice_descriptor = {
    "slice", 1, 1, infer_slice, evaluate_view, .print = print_slice};
const Descriptor broadcast_descriptor = {"broadcast", 1, 1, infer_broadcast, evaluate_view};
