// Folds work on constants whose shapes vary: position tables, masks, filled tensors.
//
// If no position of a node's result depends on a later position of its inputs, nor on where they
// end, along any axis that varies, then its result in any run is the start of its result at the
// largest sizes. That is folded once, and a slice of it stands for the node.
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

// The axis along which a running sum, or the last part of a concatenation, may be cut short.
static Axes open_end(const Node *node, int slot) {
  const bool is_last_part = node->primitive == PRIM_CONCAT && slot == node->inputs.count - 1;
  return node->primitive == PRIM_SCAN || is_last_part ? axis_bit(node->as.along.axis) : 0;
}

// Whether, in any run that has an index, it lies within `extent` and counts from the start. That is
// so if the run's own size, along an axis of the indices, is past it.
static bool indices_stay_within(const Value *indices, Extent extent) {
  const Tensor *all = value_at_largest(indices)->constant;
  Axes bounding = 0;
  for (int axis = 0; axis < indices->shape.rank; axis++)
    if (extent_at_most(indices->shape.dims[axis], extent)) bounding |= axis_bit(axis);
  int64_t position = 0;
  FOR_EACH_INDEX (at, all->layout.shape) {
    int64_t limit = extent_least(extent);
    for (int axis = 0; axis < at.rank; axis++)
      if (axes_have(bounding, axis)) limit = max_i64(limit, shape_number(&at, axis) + 1);
    const int64_t index = tensor_get_int(all, position++);
    if (index < 0 || index >= limit) return false;
  }
  return true;
}

// The axes of a gather's data whose end no index comes to.
static Axes safely_indexed(const Node *node, int slot) {
  Axes axes = 0;
  for (int i = 1; node->primitive == PRIM_GATHER && slot == 0 && i < node->inputs.count; i++) {
    const int axis = node->as.along.axis + i - 1;
    const Extent extent = node_input(node, 0)->shape.dims[axis];
    if (extent_varies(extent) && value_at_largest(node_input(node, i)) &&
        indices_stay_within(node_input(node, i), extent))
      axes |= axis_bit(axis);
  }
  return axes;
}

// Whether the input varies just where it keeps step with the output.
static bool keeps_step(const Node *node, int slot) {
  const Value *input = node_input(node, slot), *output = node_output(node, 0);
  const Axes open = open_end(node, node->inputs.count - 1);
  Axes in_step = (open_end(node, slot) | safely_indexed(node, slot)) & varying_axes(input);
  for (int axis = 0; axis < output->shape.rank; axis++) {
    if (!extent_varies(output->shape.dims[axis]) || axes_have(open, axis)) continue;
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
