// Blending: a window whose weights differ from place to place, as those of a slight resize do.
#include "ir/primitives/window.h"

static void infer_blend(Context *cx, const Node *node, Signature *out) {
  const Window *window = &node->as.blend;
  const Value *x = node_input(node, BLEND_X);
  expect_float(cx, x, "the input");
  const Shape result = window_result(cx, window, x->shape, NULL, false);
  for (int i = 0; i < window->rank; i++) {
    const Value *weights = node_input(node, BLEND_WEIGHTS + i);
    if (window->stride[i] != 1 || window->dilation[i] != 1 || (!weights && window->size[i] != 1))
      fail(cx, "the window of a blend does not suit axis %d", 2 + i);
    expect_shape(cx, weights, x->type, SHAPE(window->size[i], result.dims[2 + i]), "the weight");
  }
  signature_add(cx, out, x->type, result);
}

static void map_blend(Attributes *as, const ExtentMap *map) { window_map(&as->blend, map); }

static double element(const Tensor *tensor, Shape at) {
  return scalar_load(tensor->type, tensor_address(tensor, layout_locate(&tensor->layout, &at))).f;
}

// The sum over the spatial axes from `i` on. Along those before it, `at` is a position of x.
static double blended(const Window *window, const Tensor *const *inputs, Shape at, int i) {
  const Tensor *x = inputs[BLEND_X];
  if (i == window->rank) return element(x, at);
  const Tensor *weights = inputs[BLEND_WEIGHTS + i];
  const int64_t place = shape_number(&at, 2 + i), last = tensor_dim(x, 2 + i) - 1;
  double total = 0;
  for (int64_t tap = 0; tap < window->size[i]; tap++) {
    const double weight = weights ? element(weights, SHAPE(tap, place)) : 1;
    at.dims[2 + i] = min_i64(max_i64(place + tap - extent_number(window->pad_begin[i]), 0), last);
    if (weight != 0) total += weight * blended(window, inputs, at, i + 1);
  }
  return total;
}

static const Tensor *evaluate_blend(Context *cx, const Node *node, const Tensor *const *inputs) {
  const Tensor *result = tensor_new(cx, inputs[BLEND_X]->type, node_output(node, 0)->shape);
  int64_t position = 0;
  FOR_EACH_INDEX (at, result->layout.shape)
    scalar_store(result->type, tensor_address(result, position++),
                 (Scalar){.f = blended(&node->as.blend, inputs, at, 0)});
  return result;
}

static void print_blend(const Node *node, Text *out) { window_print(&node->as.blend, out); }

static int64_t blend_depth(const Node *node) {
  const Window window = window_in_3d(&node->as.blend);
  return window.size[0] * window.size[1] * window.size[2];
}

static Reach blend_reach(const Node *node, int axis, int slot) {
  if (slot != BLEND_X) return reach_same(slot - BLEND_WEIGHTS == axis - 2 ? 1 : ALL_OF_IT);
  return axis < 2 ? reach_same(axis) : window_reach(&node->as.blend, axis, 0, false);
}

static Values cut_blend(Builder *b, const Node *node, int axis, Range range, Values inputs) {
  Attributes as = node->as;
  if (axis >= 2) window_cut(&as.blend, NULL, axis, range, inputs.items[BLEND_X]);
  return build_node(b, PRIM_BLEND, &as, inputs);
}

static Axes blend_mixed_axes(const Node *node, int slot) {
  return slot == BLEND_X ? window_chained_axes(&node->as.blend) : 0;
}

// Each tap hands its share of `g` back to the position of x that it read.
static Value *spread_along(Builder *b, const Node *node, int i, Value *g) {
  const Window *window = &node->as.blend;
  const int axis = 2 + i;
  const Extent places = g->shape.dims[axis], length = node_input(node, BLEND_X)->shape.dims[axis];
  Value *weights = node_input(node, BLEND_WEIGHTS + i);
  if (!weights && places == length && window->pad_begin[i] == 0) return g;
  Value *sum = build_filled(b, g->type, shape_with(g->shape, axis, length), 0);
  Value *first = build_number(b, TYPE_I64, 0);
  Value *last = build_extent(b, TYPE_I64, extent_sub(length, 1));
  const Shape column = shape_with(shape_filled(g->shape.rank - axis, 1), 0, places);
  for (int64_t tap = 0; tap < window->size[i]; tap++) {
    Value *shift = build_extent(b, TYPE_I64, extent_sub(tap, window->pad_begin[i]));
    Value *sources = build_binary(b, OP_ADD, build_iota(b, 1, 0, places), shift);
    sources = build_ternary(b, OP_CLAMP, sources, first, last);
    Value *share = weights ? build_binary(b, OP_MUL, g,
                                          build_reshape(b, build_pick(b, weights, 0, tap), column))
                           : g;
    sum = build_scatter(b, OP_ADD, sum, axis, VALUES(sources), share);
  }
  return sum;
}

// The weights follow from sizes, which are not trained.
static bool blend_gradient(Builder *b, const Node *node, const Gradients *gradients) {
  for (int slot = BLEND_WEIGHTS; slot < BLEND_INPUTS; slot++)
    if (gradients->wanted[slot]) return false;
  Value *g = gradients->of_outputs[0];
  for (int i = 0; i < node->as.blend.rank; i++) g = spread_along(b, node, i, g);
  gradients->of_inputs[BLEND_X] = g;
  return true;
}

const Descriptor blend_descriptor = {
    .name = "blend",
    .slots = BLEND_INPUTS,
    .required = 1,
    .infer = infer_blend,
    .evaluate = evaluate_blend,
    .print = print_blend,
    .slides_window = true,
    .mixed_axes = blend_mixed_axes,
    .map_extents = map_blend,
    .gradient = blend_gradient,
    .reach = blend_reach,
    .cut = cut_blend,
    .depth = blend_depth,
};
