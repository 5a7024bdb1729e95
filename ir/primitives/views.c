// Reshape, transpose, slice and broadcast: new strides over the same elements.
#include "ir/gradient.h"

static const Tensor *evaluate_view(Context *cx, const Node *node, const Tensor *const *inputs) {
  const Tensor *x = inputs[0];
  Layout layout;
  while (!view_apply(node, &x->layout, &layout)) x = tensor_dense(cx, x);
  return tensor_view(cx, x, layout);
}

static void map_shape(Attributes *as, const ExtentMap *map) { shape_map(&as->shape, map); }

static bool invert_gradient(Builder *b, const Node *node, const Gradients *gradients) {
  gradients->of_inputs[0] = build_view_inverse(b, node, gradients->of_outputs[0]);
  return true;
}

// Reshape

static void infer_reshape(Context *cx, const Node *node, Signature *out) {
  const Value *x = node_input(node, 0);
  signature_add(cx, out, x->type, node->as.shape);
  if (shape_count(node->as.shape) != shape_count(x->shape))
    fail(cx, "%s cannot be reshaped to %s", shape_text(cx, x->shape),
         shape_text(cx, node->as.shape));
}

static bool view_reshape(const Attributes *as, const Layout *input, Layout *out) {
  return layout_reshape(input, as->shape, out);
}

static Attributes invert_reshape(const Node *node) {
  return (Attributes){.shape = node_input(node, 0)->shape};
}

static Value *merge_reshapes(Builder *b, const Node *inner, const Node *outer) {
  return build_reshape(b, node_input(inner, 0), outer->as.shape);
}

// An axis survives a reshape if the same number of elements lies before it on both sides.
static Reach reshape_reach(const Node *node, int axis, int slot) {
  const Shape from = node_input(node, slot)->shape, to = node->as.shape;
  const Extent before = shape_count_of(to, axes_between(0, axis)), extent = to.dims[axis];
  for (int input_axis = 0; input_axis < from.rank; input_axis++) {
    const Extent input_extent = from.dims[input_axis];
    if (input_extent == 1 || shape_count_of(from, axes_between(0, input_axis)) != before) continue;
    Extent ratio;
    if (extent_divides(extent, input_extent, &ratio) && ratio != 0)
      return (Reach){input_axis, ratio, 1, 0, extent_sub(ratio, 1)};
    if (extent_divides(input_extent, extent, &ratio) && ratio != 0)
      return (Reach){input_axis, 1, ratio, 0, 0};
  }
  return reach_none();
}

// Where one input position holds several output positions, the input may cover more than is asked.
static Values cut_reshape(Builder *b, const Node *node, int axis, Range range, Values inputs) {
  const Reach reach = reshape_reach(node, axis, 0);
  const Extent covered =
      extent_div(extent_mul(inputs.items[0]->shape.dims[reach.axis], reach.divisor), reach.scale);
  Value *covering = build_reshape(b, inputs.items[0], shape_with(node->as.shape, axis, covered));
  return values_of_one(
      b->graph->cx,
      build_narrow(b, covering, axis, extent_mod(range.first, reach.divisor), range_length(range)));
}

const Descriptor reshape_descriptor = {
    .name = "reshape",
    .slots = 1,
    .required = 1,
    .infer = infer_reshape,
    .evaluate = evaluate_view,
    .moved_inputs = 1,
    .map_extents = map_shape,
    .gradient = invert_gradient,
    .view = view_reshape,
    .invert = invert_reshape,
    .merge = merge_reshapes,
    .reach = reshape_reach,
    .cut = cut_reshape,
    .merges_repeats = true,
    .is_light = true,
};

// Transpose

static void infer_transpose(Context *cx, const Node *node, Signature *out) {
  const Value *x = node_input(node, 0);
  const Shape permutation = node->as.permutation;
  Axes seen = 0;
  for (int i = 0; i < permutation.rank; i++)
    if (extent_at_most(0, permutation.dims[i]) &&
        extent_below(permutation.dims[i], permutation.rank))
      seen |= axis_bit(permutation_axis(&permutation, i));
  if (permutation.rank != x->shape.rank || seen != axes_between(0, x->shape.rank))
    fail(cx, "%s is no permutation of the axes of %s", shape_text(cx, permutation),
         shape_text(cx, x->shape));
  signature_add(cx, out, x->type, shape_permute(x->shape, permutation));
}

static void print_transpose(const Node *node, Text *out) {
  text_print(out, " %s", shape_text(out->cx, node->as.permutation));
}

static bool view_transpose(const Attributes *as, const Layout *input, Layout *out) {
  *out = layout_transpose(input, as->permutation);
  return true;
}

static Attributes invert_transpose(const Node *node) {
  return (Attributes){.permutation = permutation_invert(node->as.permutation)};
}

static Value *merge_transposes(Builder *b, const Node *inner, const Node *outer) {
  return build_transpose(b, node_input(inner, 0),
                         shape_permute(inner->as.permutation, outer->as.permutation));
}

static Reach transpose_reach(const Node *node, int axis, int slot) {
  (void)slot;
  return reach_same(permutation_axis(&node->as.permutation, axis));
}

static const Shape *transpose_input_order(const Node *node) { return &node->as.permutation; }

const Descriptor transpose_descriptor = {
    .name = "transpose",
    .slots = 1,
    .required = 1,
    .infer = infer_transpose,
    .evaluate = evaluate_view,
    .print = print_transpose,
    .moved_inputs = 1,
    .gradient = invert_gradient,
    .view = view_transpose,
    .invert = invert_transpose,
    .merge = merge_transposes,
    .reach = transpose_reach,
    .input_order = transpose_input_order,
    .merges_repeats = true,
    .is_light = true,
};

// Slice

// The positions that a slice spans along one axis, where it takes any.
static Range slice_span(const SliceAttributes *slice, int axis) {
  const Extent first = slice->starts.dims[axis], step = slice->steps.dims[axis];
  const Extent last = extent_mul_add(step, extent_sub(slice->extents.dims[axis], 1), first);
  return stride_is_negative(step) ? (Range){last, extent_add(first, 1)}
                                  : (Range){first, extent_add(last, 1)};
}

static void infer_slice(Context *cx, const Node *node, Signature *out) {
  const Value *x = node_input(node, 0);
  const SliceAttributes *slice = &node->as.slice;
  const int rank = x->shape.rank;
  signature_add(cx, out, x->type, slice->extents);
  bool fits =
      slice->starts.rank == rank && slice->steps.rank == rank && slice->extents.rank == rank;
  for (int axis = 0; fits && axis < rank; axis++) {
    if (extent_least(slice->extents.dims[axis]) <= 0) continue;
    const Range span = slice_span(slice, axis);
    fits = !extent_below(span.first, 0) && !extent_below(x->shape.dims[axis], span.end);
  }
  if (!fits)
    fail(cx, "a slice of %s from %s in steps of %s does not lie within %s",
         shape_text(cx, slice->extents), shape_text(cx, slice->starts),
         shape_text(cx, slice->steps), shape_text(cx, x->shape));
}

// A slice that is empty may lie anywhere.
static void require_slice(Builder *b, const Node *node) {
  const SliceAttributes *slice = &node->as.slice;
  const Shape *shape = &node_input(node, 0)->shape;
  for (int axis = 0; axis < shape->rank; axis++) {
    const Range span = slice_span(slice, axis);
    const Extent excess[] = {extent_negate(span.first), extent_sub(span.end, shape->dims[axis])};
    for (int side = 0; side < 2; side++) {
      const Extent taken = slice->extents.dims[axis];
      if (taken == 0 || extent_at_most(excess[side], 0)) continue;
      build_require_at_most(
          b, extent_least(taken) > 0 ? excess[side] : extent_min(excess[side], taken), 0,
          "a slice leaves axis %d of %s", axis, shape_text(b->graph->cx, *shape));
    }
  }
}

static void map_slice(Attributes *as, const ExtentMap *map) {
  shape_map(&as->slice.starts, map);
  shape_map(&as->slice.extents, map);
}

static void print_slice(const Node *node, Text *out) {
  text_print(out, " from=%s step=%s", shape_text(out->cx, node->as.slice.starts),
             shape_text(out->cx, node->as.slice.steps));
}

static bool view_slice(const Attributes *as, const Layout *input, Layout *out) {
  *out = layout_slice(input, as->slice.starts, as->slice.steps, as->slice.extents);
  return true;
}

static Value *merge_slices(Builder *b, const Node *inner, const Node *outer) {
  SliceAttributes slice = outer->as.slice;
  for (int axis = 0; axis < slice.starts.rank; axis++) {
    const Extent stride = inner->as.slice.steps.dims[axis];
    slice.starts.dims[axis] =
        extent_mul_add(slice.starts.dims[axis], stride, inner->as.slice.starts.dims[axis]);
    slice.steps.dims[axis] = extent_mul(slice.steps.dims[axis], stride);
  }
  return build_slice(b, node_input(inner, 0), slice.starts, slice.steps, slice.extents);
}

static Reach slice_reach(const Node *node, int axis, int slot) {
  (void)slot;
  const SliceAttributes *slice = &node->as.slice;
  const Extent start = slice->starts.dims[axis];
  const int64_t stride = shape_number(&slice->steps, axis);
  return stride > 0 ? (Reach){axis, stride, 1, start, start} : reach_none();
}

static Values cut_slice(Builder *b, const Node *node, int axis, Range range, Values inputs) {
  Attributes as = node->as;
  as.slice.starts.dims[axis] = 0;
  as.slice.extents.dims[axis] = range_length(range);
  return build_node(b, PRIM_SLICE, &as, inputs);
}

const Descriptor slice_descriptor = {
    .name = "slice",
    .slots = 1,
    .required = 1,
    .infer = infer_slice,
    .evaluate = evaluate_view,
    .print = print_slice,
    .moved_inputs = 1,
    .map_extents = map_slice,
    .require = require_slice,
    .view = view_slice,
    .merge = merge_slices,
    .reach = slice_reach,
    .cut = cut_slice,
    .merges_repeats = true,
};

// Broadcast

static void infer_broadcast(Context *cx, const Node *node, Signature *out) {
  signature_add(cx, out, node_input(node, 0)->type, node->as.shape);
  expect_broadcast(cx, node_input(node, 0), node->as.shape, "the input");
}

static bool view_broadcast(const Attributes *as, const Layout *input, Layout *out) {
  *out = layout_broadcast(input, as->shape);
  return true;
}

static Value *merge_broadcasts(Builder *b, const Node *inner, const Node *outer) {
  return build_broadcast(b, node_input(inner, 0), outer->as.shape);
}

static Values cut_broadcast(Builder *b, const Node *node, int axis, Range range, Values inputs) {
  const Attributes as = {.shape = shape_with(node->as.shape, axis, range_length(range))};
  return build_node(b, PRIM_BROADCAST, &as, inputs);
}

static bool broadcast_gradient(Builder *b, const Node *node, const Gradients *gradients) {
  gradients->of_inputs[0] = build_sum_to(b, gradients->of_outputs[0], node_input(node, 0)->shape);
  return true;
}

const Descriptor broadcast_descriptor = {
    .name = "broadcast",
    .slots = 1,
    .required = 1,
    .infer = infer_broadcast,
    .evaluate = evaluate_view,
    .moved_inputs = 1,
    .map_extents = map_shape,
    .gradient = broadcast_gradient,
    .view = view_broadcast,
    .merge = merge_broadcasts,
    .reach = reach_aligned,
    .cut = cut_broadcast,
    .merges_repeats = true,
    .is_light = true,
};
