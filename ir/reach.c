#include "ir/reach.h"

#include "ir/descriptor.h"

Reach reach_aligned(const Node *node, int axis, int slot) {
  const Shape shape = node_input(node, slot)->shape;
  axis -= node_output(node, 0)->shape.rank - shape.rank;
  return reach_same(axis >= 0 && shape.dims[axis] > 1 ? axis : ALL_OF_IT);
}

Reach reach_across_axis(const Node *node, int axis, int slot) {
  (void)slot;
  return reach_same_if(axis != node->as.along.axis, axis);
}

Reach node_reach(const Node *node, int axis, int slot) {
  const Descriptor *descriptor = node_descriptor(node);
  if (axis_is_summed(axis)) return descriptor->term_reach(node, axis - FIRST_SUMMED_AXIS, slot);
  return descriptor->reach ? descriptor->reach(node, axis, slot) : reach_none();
}

Value *node_operand(const Node *node, int axis, int slot) {
  const Descriptor *descriptor = node_descriptor(node);
  return axis_is_summed(axis) && descriptor->term_operand
             ? descriptor->term_operand(node, axis - FIRST_SUMMED_AXIS, slot)
             : node_input(node, slot);
}

Summation node_summation(Context *cx, const Node *node) {
  const Descriptor *descriptor = node_descriptor(node);
  // Half precision would round the running total once for each range.
  if (!descriptor->summation || dtype_is_half(node_output(node, 0)->type)) return (Summation){0};
  return descriptor->summation(cx, node);
}

int node_output_axis(const Node *node, int axis, int output) {
  const Descriptor *descriptor = node_descriptor(node);
  if (axis_is_summed(axis)) return SUMMED_OVER;
  if (output == 0) return axis;
  return descriptor->output_axis ? descriptor->output_axis(node, axis, output) : UNSPLITTABLE;
}

bool node_splits(const Node *node, int axis) {
  return node->outputs.count > 0 && node->inputs.count > 0 &&
         node_output(node, 0)->shape.dims[axis] > 1 &&
         node_reach(node, axis, 0).axis != UNSPLITTABLE;
}

Range reach_range(const Reach *reach, Range output) {
  const Extent first = extent_mul_add(output.first, reach->scale, reach->low),
               last = extent_mul_add(extent_sub(output.end, 1), reach->scale, reach->high);
  return (Range){extent_div(first, reach->divisor),
                 extent_ceil_div(extent_add(last, 1), reach->divisor)};
}

Range range_within(Range range, Extent extent) {
  return (Range){extent_clamp(range.first, 0, extent), extent_clamp(range.end, 0, extent)};
}

Values build_range(Builder *b, const Node *node, int axis, Range range, Values inputs) {
  const Descriptor *descriptor = node_descriptor(node);
  if (axis_is_summed(axis) && descriptor->cut_terms)
    return descriptor->cut_terms(b, node, axis - FIRST_SUMMED_AXIS, range, inputs);
  if (!axis_is_summed(axis) && descriptor->cut)
    return descriptor->cut(b, node, axis, range, inputs);
  return build_node(b, node->primitive, &node->as, inputs);
}

Value *build_finished_sum(Builder *b, const Node *node, Value *total) {
  const Descriptor *descriptor = node_descriptor(node);
  return descriptor->finish_sum ? descriptor->finish_sum(b, node, total) : total;
}
