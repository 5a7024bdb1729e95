// Folds work on constants whose shapes vary: position tables, masks, filled tensors.
//
// If each position of a node's result depends only on the same position of its inputs, along every
// axis that varies, then its result in any run is the start of its result at the largest sizes.
// That is folded once, and a slice of it stands for the node.
#include "ir/descriptor.h"
#include "ir/fold.h"

static Value *build_prefix(Builder *b, Value *constant, Shape shape) {
  return build_slice(b, constant, shape_filled(shape.rank, 0), shape_filled(shape.rank, 1), shape);
}

static Extent largest(void *unused, Extent extent) {
  (void)unused;
  return extent_largest(extent);
}

static Axes varying_axes(const Value *value) {
  Axes axes = 0;
  for (int axis = 0; axis < value->shape.rank; axis++)
    if (extent_varies(value->shape.dims[axis])) axes |= axis_bit(axis);
  return axes;
}

// Whether the input varies just where it keeps step with the output.
static bool keeps_step(const Node *node, int slot) {
  const Value *input = node_input(node, slot), *output = node_output(node, 0);
  Axes in_step = 0;
  for (int axis = 0; axis < output->shape.rank; axis++) {
    if (!extent_varies(output->shape.dims[axis])) continue;
    const Reach reach = node_reach(node, axis, slot);
    if (reach.axis == ALL_OF_IT) continue;
    if (reach.axis == UNSPLITTABLE || reach.scale != 1 || reach.divisor != 1 || reach.low ||
        reach.high || input->shape.dims[reach.axis] != output->shape.dims[axis])
      return false;
    in_step |= axis_bit(reach.axis);
  }
  return in_step == varying_axes(input);
}

// A slice of a prefix is one of the constant. Only as much of a constant is kept as any run reads.
static Value *fold_slice(Builder *b, const Node *node) {
  Value *x = node_input(node, 0), *whole = value_at_largest(x);
  const SliceAttributes *slice = &node->as.slice;
  if (!whole) return NULL;
  if (whole != x) return build_slice(b, whole, slice->starts, slice->steps, slice->extents);
  if (shape_varies(slice->starts)) return NULL;
  const Shape most = shape_largest(slice->extents);
  for (int axis = 0; axis < most.rank; axis++) {
    const int64_t first = shape_number(&slice->starts, axis);
    const int64_t last =
        first + (shape_number(&most, axis) - 1) * shape_number(&slice->steps, axis);
    if (min_i64(first, last) < 0 || max_i64(first, last) >= tensor_dim(whole->constant, axis))
      return NULL;
  }
  Value *kept = build_slice(b, whole, slice->starts, slice->steps, most);
  return kept == whole ? NULL : build_prefix(b, kept, slice->extents);
}

Value *fold_prefix(Builder *b, const Node *node) {
  Context *cx = b->graph->cx;
  const Descriptor *descriptor = node_descriptor(node);
  if (node->primitive == PRIM_SLICE) return fold_slice(b, node);
  const Shape shape = node_output(node, 0)->shape;
  if (!shape_varies(shape) || !descriptor->reach || descriptor->slides_window) return NULL;
  // A bound on a measured size is no promise that every index below it is good.
  if (descriptor->fault && extent_mentions(shape_count(shape), SYMBOL_MEASURED)) return NULL;

  Values inputs = {0};
  for (int slot = 0; slot < node->inputs.count; slot++) {
    const Value *input = node_input(node, slot);
    if (input && (!value_at_largest(input) || !keeps_step(node, slot))) return NULL;
    PUSH(cx, &inputs, input ? value_at_largest(input) : NULL);
  }
  Attributes as = node->as;
  if (descriptor->map_extents) descriptor->map_extents(&as, &(ExtentMap){cx, largest});
  Value *folded = fold_or_null(b, node->primitive, &as, inputs);
  return folded ? build_prefix(b, folded, shape) : NULL;
}
