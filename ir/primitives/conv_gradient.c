// The gradients of a convolution. Its input's is the opposite convolution, and its weights' is a
// primitive of its own.
#include "ir/primitives/products.h"
#include "ir/primitives/window.h"

static Shape gradient_shape(const Node *node) {
  const ConvAttributes *conv = &node->as.conv;
  Shape shape = SHAPE(node_input(node, WEIGHT_GRADIENT_DY)->shape.dims[1],
                      extent_div(node_input(node, WEIGHT_GRADIENT_X)->shape.dims[1], conv->groups));
  for (int i = 0; i < conv->window.rank; i++) shape.dims[shape.rank++] = conv->window.size[i];
  return shape;
}

static void infer_weight_gradient(Context *cx, const Node *node, Signature *out) {
  const ConvAttributes *conv = &node->as.conv;
  const Value *x = node_input(node, WEIGHT_GRADIENT_X), *dy = node_input(node, WEIGHT_GRADIENT_DY);
  expect_float(cx, x, "the input");
  expect_type(cx, dy, x->type, "the result's gradient");
  if (conv->transposed || conv->activation.op || x->shape.rank != conv->window.rank + 2 ||
      dy->shape.rank != x->shape.rank || dy->shape.dims[0] != x->shape.dims[0] ||
      !extent_divides(conv->groups, x->shape.dims[1], NULL) ||
      !extent_divides(conv->groups, dy->shape.dims[1], NULL))
    fail(cx, "no plain convolution of %lld groups turns %s into %s", (long long)conv->groups,
         shape_text(cx, x->shape), shape_text(cx, dy->shape));
  const Shape shape = gradient_shape(node), channels = SHAPE(x->shape.dims[1]);
  expect_shape(cx, node_input(node, WEIGHT_GRADIENT_ADDEND), x->type, shape, "the addend");
  expect_shape(cx, node_input(node, WEIGHT_GRADIENT_SCALE), x->type, channels, "the scale");
  expect_shape(cx, node_input(node, WEIGHT_GRADIENT_SHIFT), x->type, channels, "the shift");
  signature_add(cx, out, x->type, shape);
}

bool weight_gradient_has_prologue(const Node *node) {
  return node_input(node, WEIGHT_GRADIENT_SCALE) || node->as.conv.input_activation.op;
}

// The sum, over a plane of each, of dy times what lies in x under one tap.
static double correlate(const Window *window, const Shape *tap, const Scalar *x,
                        const int64_t *fine, const Scalar *dy, const int64_t *coarse) {
  const TapOverlap o = tap_overlap(window, tap, coarse, fine);
  const int64_t *stride = window->stride;
  double sum = 0;
  for (int64_t z = o.first[0]; z < o.end[0]; z++)
    for (int64_t y = o.first[1]; y < o.end[1]; y++) {
      const int64_t row = (z * stride[0] + o.shift[0]) * fine[1] + y * stride[1] + o.shift[1];
      for (int64_t i = o.first[2]; i < o.end[2]; i++)
        sum += dy[(z * coarse[1] + y) * coarse[2] + i].f *
               x[row * fine[2] + i * stride[2] + o.shift[2]].f;
    }
  return sum;
}

static const Tensor *evaluate_weight_gradient(Context *cx, const Node *node,
                                              const Tensor *const *inputs) {
  if (weight_gradient_has_prologue(node)) return NULL;
  const Tensor *result = tensor_new(cx, node_output(node, 0)->type, node_output(node, 0)->shape);
  const Window window = window_in_3d(&node->as.conv.window);
  int64_t in[2 + MAX_SPATIAL], out[2 + MAX_SPATIAL], w[2 + MAX_SPATIAL];
  dims_in_3d(inputs[WEIGHT_GRADIENT_X], in);
  dims_in_3d(inputs[WEIGHT_GRADIENT_DY], out);
  dims_in_3d(result, w);
  const int64_t in_area = in[2] * in[3] * in[4], out_area = out[2] * out[3] * out[4];

  const PoolMark mark = pool_mark(cx);
  const Scalar *x = tensor_to_scalars(cx, inputs[WEIGHT_GRADIENT_X]),
               *dy = tensor_to_scalars(cx, inputs[WEIGHT_GRADIENT_DY]);
  const Tensor *addend = inputs[WEIGHT_GRADIENT_ADDEND];
  Scalar *sums = tensor_to_scalars(cx, addend ? addend : result), *sum = sums;
  const Shape pairs = SHAPE(w[0], w[1]), taps = SHAPE(w[2], w[3], w[4]);
  FOR_EACH_INDEX (pair, pairs) {
    const int64_t filter = shape_number(&pair, 0);
    const int64_t channel = filter / (w[0] / node->as.conv.groups) * w[1] + shape_number(&pair, 1);
    FOR_EACH_INDEX (tap, taps) {
      for (int64_t n = 0; n < in[0]; n++)
        sum->f += correlate(&window, &tap, x + (n * in[1] + channel) * in_area, in + 2,
                            dy + (n * out[1] + filter) * out_area, out + 2);
      sum++;
    }
  }
  tensor_from_scalars(result, sums);
  pool_rewind(cx, mark);
  return result;
}

static Values decompose_weight_gradient(Builder *b, const Node *node) {
  if (!weight_gradient_has_prologue(node)) return (Values){0};
  Value *const *in = node->inputs.items;
  Attributes plain = node->as;
  plain.conv.input_activation = (Activation){0};
  Value *x = build_prologue(b, in[WEIGHT_GRADIENT_X], in[WEIGHT_GRADIENT_SCALE],
                            in[WEIGHT_GRADIENT_SHIFT], node->as.conv.input_activation);
  return build_node(b, PRIM_CONV_WEIGHT_GRADIENT, &plain,
                    VALUES(x, in[WEIGHT_GRADIENT_DY], in[WEIGHT_GRADIENT_ADDEND]));
}

static int64_t weight_gradient_depth(const Node *node) {
  return shape_largest_count(shape_with(node_input(node, WEIGHT_GRADIENT_DY)->shape, 1, 1));
}

static ProductForm weight_gradient_product(const Node *node) {
  return (ProductForm){.columns_axis = 0,
                       .weights_slot = WEIGHT_GRADIENT_DY,
                       .terms = (double)weight_gradient_depth(node),
                       .rounds = 1};
}

static Axes weight_gradient_mixed_axes(const Node *node, int slot) {
  if (slot != WEIGHT_GRADIENT_X && slot != WEIGHT_GRADIENT_DY) return 0;
  return axes_between(0, node_input(node, slot)->shape.rank) & ~axis_bit(1);
}

const Shape *taps_first_order(int spatial_rank) {
  static const Shape orders[MAX_SPATIAL] = {
      {3, {2, 1, 0}}, {4, {2, 3, 1, 0}}, {5, {2, 3, 4, 1, 0}}};
  return &orders[spatial_rank - 1];
}

static const Shape *weight_gradient_order(const Node *node) {
  return taps_first_order(node->as.conv.window.rank);
}

// It splits by filters and by channels, which are the same where each channel has one filter.
static Reach weight_gradient_reach(const Node *node, int axis, int slot) {
  const Shape *shape = &node_output(node, 0)->shape;
  const int64_t groups = node->as.conv.groups;
  if (axis > 1 || (groups > 1 && (shape->dims[0] != groups || shape->dims[1] != 1)))
    return reach_none();
  if (slot == WEIGHT_GRADIENT_ADDEND) return reach_same(axis);
  const bool is_cut = groups > 1 || (slot == WEIGHT_GRADIENT_DY) == (axis == 0);
  return reach_same(!is_cut ? ALL_OF_IT : slot <= WEIGHT_GRADIENT_DY ? 1 : 0);
}

static Values cut_weight_gradient(Builder *b, const Node *node, int axis, Range range,
                                  Values inputs) {
  (void)axis;
  Attributes as = node->as;
  if (as.conv.groups > 1) as.conv.groups = extent_number(range_length(range));
  return build_node(b, PRIM_CONV_WEIGHT_GRADIENT, &as, inputs);
}

static Summation weight_gradient_summation(Context *cx, const Node *node) {
  (void)cx;
  return (Summation){shape_with(node_input(node, WEIGHT_GRADIENT_DY)->shape, 1, 1),
                     WEIGHT_GRADIENT_ADDEND};
}

static Reach weight_gradient_term_reach(const Node *node, int axis, int slot) {
  if (slot > WEIGHT_GRADIENT_DY) return reach_same(ALL_OF_IT);
  if (slot == WEIGHT_GRADIENT_DY || axis == 0) return reach_same(axis);
  // The padding at the end is whatever the last window needs.
  Window window = node->as.conv.window;
  window_cut(&window, NULL, axis,
             (Range){0, node_input(node, WEIGHT_GRADIENT_DY)->shape.dims[axis]},
             node_input(node, WEIGHT_GRADIENT_X));
  return window_reach(&window, axis, 0, false);
}

static Values cut_weight_gradient_terms(Builder *b, const Node *node, int axis, Range range,
                                        Values inputs) {
  Attributes as = node->as;
  if (axis >= 2) window_cut(&as.conv.window, NULL, axis, range, inputs.items[WEIGHT_GRADIENT_X]);
  return build_node(b, PRIM_CONV_WEIGHT_GRADIENT, &as, inputs);
}

const Descriptor conv_weight_gradient_descriptor = {
    .name = "conv_weight_gradient",
    .slots = WEIGHT_GRADIENT_INPUTS,
    .required = 2,
    .infer = infer_weight_gradient,
    .evaluate = evaluate_weight_gradient,
    .decompose = decompose_weight_gradient,
    .print = conv_print,
    .slides_window = true,
    .mixed_axes = weight_gradient_mixed_axes,
    .map_extents = conv_map_extents,
    .reach = weight_gradient_reach,
    .cut = cut_weight_gradient,
    .summation = weight_gradient_summation,
    .term_reach = weight_gradient_term_reach,
    .cut_terms = cut_weight_gradient_terms,
    .ignores_input_order = true,
    .output_order = weight_gradient_order,
    .depth = weight_gradient_depth,
    .product = weight_gradient_product,
};

// Where a transposed convolution's pads extend its result, that holds only the bias. Returns the
// rest of `dy`, and leaves the window just the pads that crop.
static Value *without_extension(Builder *b, Window *window, Value *dy) {
  for (int i = 0; i < window->rank; i++) {
    const Extent before = extent_max(extent_negate(window->pad_begin[i]), 0),
                 after = extent_max(extent_negate(window->pad_end[i]), 0);
    dy = build_narrow(b, dy, 2 + i, before,
                      extent_sub(dy->shape.dims[2 + i], extent_add(before, after)));
    window->pad_begin[i] = extent_add(window->pad_begin[i], before);
    window->pad_end[i] = extent_add(window->pad_end[i], after);
  }
  return dy;
}

bool conv_gradient(Builder *b, const Node *node, const Gradients *gradients) {
  if (!conv_is_plain(node)) return false;
  Value *x = node_input(node, CONV_X), *dy = gradients->of_outputs[0];
  if (gradients->wanted[CONV_BIAS]) {
    Value *sums = build_reduce(b, OP_ADD, dy, axes_between(0, dy->shape.rank) & ~axis_bit(1));
    gradients->of_inputs[CONV_BIAS] = build_reshape(b, sums, SHAPE(dy->shape.dims[1]));
  }
  ConvAttributes conv = node->as.conv;
  const bool transposed = conv.transposed;
  if (transposed) dy = without_extension(b, &conv.window, dy);
  conv.transposed = false;
  if (gradients->wanted[CONV_WEIGHTS])
    gradients->of_inputs[CONV_WEIGHTS] =
        build_node(b, PRIM_CONV_WEIGHT_GRADIENT, &(Attributes){.conv = conv},
                   transposed ? VALUES(dy, x) : VALUES(x, dy))
            .items[0];
  if (!gradients->wanted[CONV_X]) return true;
  conv.transposed = !transposed;
  if (conv.transposed) conv.window = window_reversed(&conv.window, dy->shape, x->shape);
  Value *dx = build_conv(b, conv, dy, node_input(node, CONV_WEIGHTS), NULL);
  gradients->of_inputs[CONV_X] = build_conform(b, dx, x->shape);
  return true;
}
