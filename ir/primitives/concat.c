// Concatenation. No kernel runs it: each part is made in its place, or else copied there.
#include "ir/descriptor.h"

static void infer_concat(Context *cx, const Node *node, Signature *out) {
  const Value *first = node_input(node, 0);
  const int axis = node->as.along.axis;
  expect_axis(cx, first, axis);
  Extent total = 0;
  for (int slot = 0; slot < node->inputs.count; slot++) {
    const Value *part = node_input(node, slot);
    expect_type(cx, part, first->type, "a part");
    if (!shape_equal(shape_with(part->shape, axis, 0), shape_with(first->shape, axis, 0)))
      fail(cx, "%s and %s cannot be joined along axis %d", shape_text(cx, first->shape),
           shape_text(cx, part->shape), axis);
    total = extent_add(total, part->shape.dims[axis]);
  }
  signature_add(cx, out, first->type, shape_with(first->shape, axis, total));
}

static const Tensor *evaluate_concat(Context *cx, const Node *node, const Tensor *const *inputs) {
  const Tensor *result = tensor_new(cx, inputs[0]->type, node_output(node, 0)->shape);
  const int axis = node->as.along.axis;
  Tensor part = *result;
  for (int slot = 0; slot < node->inputs.count; slot++) {
    part.layout.shape = inputs[slot]->layout.shape;
    tensor_copy(&part, inputs[slot]);
    part.layout.offset =
        extent_mul_add(tensor_dim(&part, axis), tensor_stride(&part, axis), part.layout.offset);
  }
  return result;
}

static Bands concat_parts(Context *cx, const Node *node) {
  Bands parts = {0};
  Band part = {node->as.along.axis};
  for (int slot = 0; slot < node->inputs.count; slot++) {
    part.extent = node_input(node, slot)->shape.dims[part.axis];
    PUSH(cx, &parts, part);
    part.start = extent_add(part.start, part.extent);
  }
  return parts;
}

static bool has_main_part(const Node *node, int axis) {
  const int64_t total = extent_largest(node_output(node, 0)->shape.dims[axis]);
  for (int slot = 0; slot < node->inputs.count; slot++)
    if (2 * extent_largest(node_input(node, slot)->shape.dims[axis]) > total) return true;
  return false;
}

// Along its own axis each part is like a padded input. Where that axis is fixed, bands are alike
// only within one part, so one must be most of it: an image in its border, or tokens behind one
// more.
static Reach concat_reach(const Node *node, int axis, int slot) {
  if (axis != node->as.along.axis) return reach_same(axis);
  if (!extent_varies(node_output(node, 0)->shape.dims[axis]) && !has_main_part(node, axis))
    return reach_none();
  Extent shift = 0;
  for (int before = 0; before < slot; before++)
    shift = extent_sub(shift, node_input(node, before)->shape.dims[axis]);
  return (Reach){axis, 1, 1, shift, shift};
}

// The parts' extents add up to the range's, though their formulas may not.
static Values cut_concat(Builder *b, const Node *node, int axis, Range range, Values inputs) {
  Value *joined = build_node(b, PRIM_CONCAT, &node->as, inputs).items[0];
  return values_of_one(b->graph->cx, build_narrow(b, joined, axis, 0, range_length(range)));
}

static bool concat_gradient(Builder *b, const Node *node, const Gradients *gradients) {
  const Bands parts = concat_parts(b->graph->cx, node);
  for (int slot = 0; slot < parts.count; slot++) {
    const Band *part = &parts.items[slot];
    if (gradients->wanted[slot])
      gradients->of_inputs[slot] =
          build_narrow(b, gradients->of_outputs[0], part->axis, part->start, part->extent);
  }
  return true;
}

const Descriptor concat_descriptor = {
    .name = "concat",
    .required = 1,
    .infer = infer_concat,
    .evaluate = evaluate_concat,
    .print = axis_attributes_print,
    .moved_inputs = ALL_INPUTS,
    .gradient = concat_gradient,
    .reach = concat_reach,
    .cut = cut_concat,
    .needs_no_kernel = true,
    .parts = concat_parts,
};
