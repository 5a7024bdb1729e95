// Slide, blank and update: how a loop reads and writes a tensor one band at a time. Only tiling
// makes them. These evaluate the first trip, and evaluate.c moves the band for the others.
#include "ir/descriptor.h"

Layout band_layout(const Band *band, const Layout *whole, Extent trip) {
  Layout layout = *whole;
  layout.shape.dims[band->axis] = band->extent;
  const Extent start = extent_mul_add(trip, band->advance, band->start);
  layout.offset = extent_mul_add(start, whole->strides[band->axis], layout.offset);
  return layout;
}

static Shape band_shape(Context *cx, const Node *node) {
  const Band *band = &node->as.band;
  const Value *whole = node_input(node, 0);
  expect_axis(cx, whole, band->axis);
  const Node *loop = node->parent ? node->parent->owner : NULL; // unknown while it is being built
  const Extent last_trip = loop && band->advance ? extent_sub(loop->as.loop.trips, 1) : 0;
  const Extent last_start = extent_mul_add(last_trip, band->advance, band->start);
  const Range starts =
      band->advance < 0 ? (Range){last_start, band->start} : (Range){band->start, last_start};
  if (extent_below(starts.first, 0) ||
      extent_below(whole->shape.dims[band->axis], extent_add(starts.end, band->extent)))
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
  text_print(out, " axis=%d from=%s", band->axis, extent_text(out->cx, band->start));
  if (band->advance) text_print(out, "%+lld*trip", (long long)band->advance);
}

static void map_band(Attributes *as, const ExtentMap *map) {
  extent_map(&as->band.start, map);
  extent_map(&as->band.extent, map);
}

static void map_blank(Attributes *as, const ExtentMap *map) { shape_map(&as->blank.shape, map); }

static bool view_slide(const Attributes *as, const Layout *input, Layout *out) {
  *out = band_layout(&as->band, input, 0);
  return true;
}

static const Shape *blank_order(const Node *node) { return &node->as.blank.order; }

static Bands update_parts(Context *cx, const Node *node) {
  Bands parts = {0};
  PUSH(cx, &parts, node->as.band);
  return parts;
}

const Descriptor slide_descriptor = {
    .name = "slide",
    .slots = 1,
    .required = 1,
    .infer = infer_slide,
    .evaluate = evaluate_slide,
    .print = print_band,
    .moved_inputs = 1,
    .map_extents = map_band,
    .view = view_slide,
    .follows_trips = true,
};

const Descriptor blank_descriptor = {
    .name = "blank",
    .infer = infer_blank,
    .evaluate = evaluate_blank,
    .map_extents = map_blank,
    .fills_a_whole = true,
    .needs_no_kernel = true,
    .output_order = blank_order,
};

const Descriptor update_descriptor = {
    .name = "update",
    .slots = 2,
    .required = 2,
    .infer = infer_update,
    .evaluate = evaluate_update,
    .print = print_band,
    .moved_inputs = 2,
    .map_extents = map_band,
    .follows_trips = true,
    .fills_a_whole = true,
    .needs_no_kernel = true,
    .updates_input = true,
    .parts = update_parts,
};
