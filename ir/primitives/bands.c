// Slide, blank and update: how a loop reads and writes a tensor one band at a time. Only tiling
// makes them. These evaluate the first trip, and evaluate.c moves the band for the others.
#include "ir/descriptor.h"

Layout band_layout(const Band *band, const Layout *whole, int64_t trip) {
  Layout layout = *whole;
  layout.shape.dims[band->axis] = band->extent;
  layout.offset += (band->start + trip * band->advance) * whole->strides[band->axis];
  return layout;
}

static Shape band_shape(Context *cx, const Node *node) {
  const Band *band = &node->as.band;
  const Value *whole = node_input(node, 0);
  expect_axis(cx, whole, band->axis);
  const Node *loop = node->parent ? node->parent->owner : NULL; // unknown while it is being built
  const int64_t last_start =
      band->start + (loop && band->advance ? loop->as.loop.trips - 1 : 0) * band->advance;
  if (band->start < 0 || band->advance < 0 ||
      last_start + band->extent > whole->shape.dims[band->axis])
    fail(cx, "a band leaves axis %d of %s", band->axis, shape_text(cx, whole->shape));
  return shape_with(whole->shape, band->axis, band->extent);
}

static void infer_slide(Context *cx, const Node *node, Signature *out) {
  signature_add(cx, out, node_input(node, 0)->type, band_shape(cx, node));
}

static const Tensor *evaluate_slide(Context *cx, const Node *node, const Tensor *const *inputs) {
  return tensor_view(cx, inputs[0], band_layout(&node->as.band, &inputs[0]->layout, 0));
}

static void infer_blank(Context *cx, const Node *node, Signature *out) {
  signature_add(cx, out, node->as.blank.type, node->as.blank.shape);
}

static const Tensor *evaluate_blank(Context *cx, const Node *node, const Tensor *const *inputs) {
  (void)inputs;
  return tensor_new(cx, node->as.blank.type, node->as.blank.shape);
}

static void infer_update(Context *cx, const Node *node, Signature *out) {
  const Value *whole = node_input(node, 0);
  expect_shape(cx, node_input(node, 1), whole->type, band_shape(cx, node), "the band");
  signature_add(cx, out, whole->type, whole->shape);
}

static const Tensor *evaluate_update(Context *cx, const Node *node, const Tensor *const *inputs) {
  const Tensor *result = tensor_new(cx, inputs[0]->type, inputs[0]->layout.shape);
  tensor_copy(result, inputs[0]);
  tensor_copy(evaluate_slide(cx, node, &result), inputs[1]);
  return result;
}

static void print_band(const Node *node, Text *out) {
  const Band *band = &node->as.band;
  text_print(out, " axis=%d from=%lld", band->axis, (long long)band->start);
  if (band->advance) text_print(out, "+%lld*trip", (long long)band->advance);
}

const Descriptor slide_descriptor = {
    "slide", 1, 1, infer_slide, evaluate_slide, .print = print_band};
const Descriptor blank_descriptor = {"blank", 0, 0, infer_blank, evaluate_blank};
const Descriptor update_descriptor = {"update",           2, 2, infer_update, evaluate_update,
                                      .print = print_band};
