// Padding with one number. Its decomposition is its definition.
#include "ir/descriptor.h"

static void infer_pad(Context *cx, const Node *node, Signature *out) {
  const Value *x = node_input(node, 0);
  const PadAttributes *pad = &node->as.pad;
  expect_shape(cx, node_input(node, 1), x->type, SCALAR_SHAPE, "the fill");
  Shape shape = x->shape;
  if (pad->before.rank != shape.rank || pad->after.rank != shape.rank)
    fail(cx, "the padding does not have the rank of %s", shape_text(cx, shape));
  for (int axis = 0; axis < shape.rank; axis++) {
    if (extent_below(pad->before.dims[axis], 0) || extent_below(pad->after.dims[axis], 0))
      fail(cx, "the padding of axis %d is negative", axis);
    shape.dims[axis] =
        extent_add(shape.dims[axis], extent_add(pad->before.dims[axis], pad->after.dims[axis]));
  }
  signature_add(cx, out, x->type, shape);
}

static void require_pad(Builder *b, const Node *node) {
  const PadAttributes *pad = &node->as.pad;
  for (int axis = 0; axis < pad->before.rank; axis++)
    build_require_at_most(b, 0, extent_min(pad->before.dims[axis], pad->after.dims[axis]),
                          "the padding of axis %d is negative", axis);
}

static void map_pad(Attributes *as, const ExtentMap *map) {
  shape_map(&as->pad.before, map);
  shape_map(&as->pad.after, map);
}

static Values decompose_pad(Builder *b, const Node *node) {
  Value *x = node_input(node, 0), *fill = node_input(node, 1);
  for (int axis = x->shape.rank - 1; axis >= 0; axis--) {
    Value *before =
        build_broadcast(b, fill, shape_with(x->shape, axis, node->as.pad.before.dims[axis]));
    Value *after =
        build_broadcast(b, fill, shape_with(x->shape, axis, node->as.pad.after.dims[axis]));
    x = build_concat(b, VALUES(before, x, after), axis);
  }
  return values_of_one(b->graph->cx, x);
}

static bool pad_gradient(Builder *b, const Node *node, const Gradients *gradients) {
  if (gradients->wanted[1]) return false;
  const Shape shape = node_input(node, 0)->shape;
  gradients->of_inputs[0] = build_slice(b, gradients->of_outputs[0], node->as.pad.before,
                                        shape_filled(shape.rank, 1), shape);
  return true;
}

static void print_pad(const Node *node, Text *out) {
  text_print(out, " before=%s", shape_text(out->cx, node->as.pad.before));
}

const Descriptor pad_descriptor = {
    .name = "pad",
    .slots = 2,
    .required = 2,
    .infer = infer_pad,
    .decompose = decompose_pad,
    .print = print_pad,
    .only_picks = true,
    .map_extents = map_pad,
    .require = require_pad,
    .gradient = pad_gradient,
};
