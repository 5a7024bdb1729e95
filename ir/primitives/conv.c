// Convolution, plain or transposed, with whatever has been fused before and after it.
#include "ir/primitives/products.h"
#include "ir/primitives/window.h"

static void infer_conv(Context *cx, const Node *node, Signature *out) {
  const ConvAttributes *conv = &node->as.conv;
  const Value *x = node_input(node, CONV_X);
  const Shape w = node_input(node, CONV_WEIGHTS)->shape;
  expect_type(cx, node_input(node, CONV_WEIGHTS), x->type, "the weight");
  Shape result = window_result(cx, &conv->window, x->shape, NULL, conv->transposed);
  const Extent channels = x->shape.dims[1];
  const int64_t groups = conv->groups;
  bool fits = w.rank == x->shape.rank && groups > 0 && extent_divides(groups, w.dims[0], NULL) &&
              channels == (conv->transposed ? w.dims[0] : extent_mul(w.dims[1], groups));
  for (int i = 0; fits && i < conv->window.rank; i++) fits = w.dims[2 + i] == conv->window.size[i];
  if (!fits)
    fail(cx,
         "a weight of shape %s in %lld groups does not suit the window and an input of shape %s",
         shape_text(cx, w), (long long)groups, shape_text(cx, x->shape));
  result.dims[1] = conv->transposed ? extent_mul(w.dims[1], groups) : w.dims[0];
  expect_shape(cx, node_input(node, CONV_BIAS), x->type, SHAPE(result.dims[1]), "the bias");
  expect_shape(cx, node_input(node, CONV_RESIDUAL), x->type, result, "the residual");
  expect_shape(cx, node_input(node, CONV_SCALE), x->type, SHAPE(channels), "the scale");
  expect_shape(cx, node_input(node, CONV_SHIFT), x->type, SHAPE(channels), "the shift");
  signature_add(cx, out, x->type, result);
}

static void require_conv(Builder *b, const Node *node) {
  if (!node->as.conv.transposed) window_require(b, node);
}

void conv_map_extents(Attributes *as, const ExtentMap *map) { window_map(&as->conv.window, map); }

static int64_t conv_depth(const Node *node) {
  return shape_largest_count(node_input(node, CONV_WEIGHTS)->shape) /
         max_i64(extent_largest(node_output(node, 0)->shape.dims[1]), 1);
}

bool conv_is_plain(const Node *node) {
  return !node_input(node, CONV_RESIDUAL) && !node_input(node, CONV_SCALE) &&
         !node->as.conv.activation.op && !node->as.conv.input_activation.op;
}

// A tap ties each point of a coarse plane to one of a fine plane. A convolution sums into the
// coarse plane, and a transposed one into the fine plane.
typedef struct {
  Window window;
  bool transposed, floats;
  const int64_t *coarse, *fine; // three extents each
} Planes;

static void accumulate_tap(const Planes *p, const Shape *tap, Scalar *sums, Scalar weight,
                           const Scalar *terms) {
  const TapOverlap overlap = tap_overlap(&p->window, tap, p->coarse, p->fine);
  const int64_t *stride = p->window.stride, *shift = overlap.shift, *first = overlap.first,
                *end = overlap.end;
  for (int64_t z = first[0]; z < end[0]; z++) {
    for (int64_t y = first[1]; y < end[1]; y++) {
      const int64_t coarse = (z * p->coarse[1] + y) * p->coarse[2] + first[2];
      const int64_t fine_row = (z * stride[0] + shift[0]) * p->fine[1] + y * stride[1] + shift[1];
      const int64_t fine = fine_row * p->fine[2] + first[2] * stride[2] + shift[2];
      if (p->transposed)
        sums_accumulate(p->floats, sums + fine, stride[2], weight, terms + coarse, 1,
                        end[2] - first[2]);
      else
        sums_accumulate(p->floats, sums + coarse, 1, weight, terms + fine, stride[2],
                        end[2] - first[2]);
    }
  }
}

static const Tensor *evaluate_conv(Context *cx, const Node *node, const Tensor *const *inputs) {
  if (!conv_is_plain(node)) return NULL;
  const ConvAttributes *conv = &node->as.conv;
  const Tensor *result = tensor_new(cx, inputs[CONV_X]->type, node_output(node, 0)->shape);
  int64_t in[2 + MAX_SPATIAL], out[2 + MAX_SPATIAL], w[2 + MAX_SPATIAL];
  dims_in_3d(inputs[CONV_X], in);
  dims_in_3d(result, out);
  dims_in_3d(inputs[CONV_WEIGHTS], w);
  const Planes planes = {window_in_3d(&conv->window), conv->transposed,
                         dtype_is_float(result->type), (conv->transposed ? in : out) + 2,
                         (conv->transposed ? out : in) + 2};
  const int64_t in_area = in[2] * in[3] * in[4], out_area = out[2] * out[3] * out[4];

  const PoolMark mark = pool_mark(cx);
  const Scalar *x = tensor_to_scalars(cx, inputs[CONV_X]),
               *weights = tensor_to_scalars(cx, inputs[CONV_WEIGHTS]);
  Scalar *sums = sums_from_bias(cx, result, inputs[CONV_BIAS], 1);
  const Shape pairs = SHAPE(in[0], w[0], w[1]), taps = SHAPE(w[2], w[3], w[4]);
  FOR_EACH_INDEX (pair, pairs) {
    const int64_t n = shape_number(&pair, 0), whole = shape_number(&pair, 1),
                  within = shape_number(&pair, 2);
    const int64_t grouped = whole / (w[0] / conv->groups) * w[1] + within;
    Scalar *to = sums + (n * out[1] + (conv->transposed ? grouped : whole)) * out_area;
    const Scalar *from = x + (n * in[1] + (conv->transposed ? whole : grouped)) * in_area;
    const Scalar *weight = weights + (whole * w[1] + within) * w[2] * w[3] * w[4];
    FOR_EACH_INDEX (tap, taps) accumulate_tap(&planes, &tap, to, *weight++, from);
  }
  tensor_from_scalars(result, sums);
  pool_rewind(cx, mark);
  return result;
}

static Values decompose_conv(Builder *b, const Node *node) {
  if (conv_is_plain(node)) return (Values){0};
  Value *const *in = node->inputs.items;
  ConvAttributes plain = node->as.conv;
  Value *x = build_prologue(b, in[CONV_X], in[CONV_SCALE], in[CONV_SHIFT], plain.input_activation);
  plain.input_activation = plain.activation = (Activation){0};
  Value *product = build_conv(b, plain, x, in[CONV_WEIGHTS], in[CONV_BIAS]);
  return values_of_one(b->graph->cx,
                       build_epilogue(b, product, in[CONV_RESIDUAL], node->as.conv.activation));
}

void conv_print(const Node *node, Text *out) {
  const ConvAttributes *conv = &node->as.conv;
  if (conv->transposed) text_print(out, " transposed");
  window_print(&conv->window, out);
  if (conv->groups > 1) text_print(out, " groups=%lld", (long long)conv->groups);
  activation_print("first", conv->input_activation, out);
  activation_print("then", conv->activation, out);
}

static bool has_a_filter_a_channel(const Node *node) {
  const Shape *weights = &node_input(node, CONV_WEIGHTS)->shape;
  return weights->dims[0] == node->as.conv.groups && weights->dims[1] == 1;
}

static Reach conv_reach(const Node *node, int axis, int slot) {
  const ConvAttributes *conv = &node->as.conv;
  if (slot == CONV_RESIDUAL) return reach_same(axis);
  if (axis == 1 && conv->groups > 1)
    return reach_same_if(has_a_filter_a_channel(node), slot == CONV_X);
  if (axis == 1)
    return reach_same(slot == CONV_BIAS ? 0 : slot == CONV_WEIGHTS ? conv->transposed : ALL_OF_IT);
  if (slot != CONV_X) return reach_same(ALL_OF_IT);
  return axis == 0 ? reach_same(0) : window_reach(&conv->window, axis, 0, conv->transposed);
}

static Values cut_conv(Builder *b, const Node *node, int axis, Range range, Values inputs) {
  Attributes as = node->as;
  if (axis == 1 && as.conv.groups > 1) as.conv.groups = extent_number(range_length(range));
  if (axis >= 2 && as.conv.transposed)
    window_crop(&as.conv.window, axis, range, inputs.items[CONV_X]);
  else if (axis >= 2)
    window_cut(&as.conv.window, NULL, axis, range, inputs.items[CONV_X]);
  return build_node(b, node->primitive, &as, inputs);
}

// Its terms are the input's channels.
static Summation conv_summation(Context *cx, const Node *node) {
  (void)cx;
  if (node->as.conv.groups > 1) return (Summation){0};
  return (Summation){SHAPE(node_input(node, CONV_X)->shape.dims[1]), CONV_RESIDUAL,
                     .needs_finish = node_input(node, CONV_BIAS) || node->as.conv.activation.op};
}

static Reach conv_term_reach(const Node *node, int axis, int slot) {
  (void)axis;
  if (slot == CONV_SCALE || slot == CONV_SHIFT) return reach_same(0);
  return reach_same(slot == CONV_X         ? 1
                    : slot == CONV_WEIGHTS ? !node->as.conv.transposed
                                           : ALL_OF_IT);
}

static Values cut_conv_terms(Builder *b, const Node *node, int axis, Range range, Values inputs) {
  (void)axis, (void)range;
  Attributes as = node->as;
  as.conv.activation = (Activation){0};
  inputs.items[CONV_BIAS] = NULL;
  return build_node(b, node->primitive, &as, inputs);
}

static Value *finish_conv(Builder *b, const Node *node, Value *total) {
  Value *bias = node_input(node, CONV_BIAS);
  return build_epilogue(b, total, bias ? build_per_channel(b, bias, total) : NULL,
                        node->as.conv.activation);
}

// Only one tap in each stride of a transposed convolution meets a given output.
static ProductForm conv_product(const Node *node) {
  const ConvAttributes *conv = &node->as.conv;
  double terms = (double)conv_depth(node);
  for (int i = 0; conv->transposed && i < conv->window.rank; i++)
    terms /= (double)conv->window.stride[i];
  return (ProductForm){
      .columns_axis = 1, .weights_slot = CONV_WEIGHTS, .terms = terms, .rounds = 1};
}

static Activation *conv_epilogue(Attributes *as) { return &as->conv.activation; }

static Axes conv_mixed_axes(const Node *node, int slot) {
  const ConvAttributes *conv = &node->as.conv;
  if (slot != CONV_X) return 0;
  return (conv->groups == 1 ? axis_bit(1) : 0) | window_chained_axes(&conv->window);
}

const Descriptor conv_descriptor = {
    .name = "conv",
    .slots = CONV_INPUTS,
    .required = 2,
    .infer = infer_conv,
    .evaluate = evaluate_conv,
    .decompose = decompose_conv,
    .print = conv_print,
    .slides_window = true,
    .mixed_axes = conv_mixed_axes,
    .map_extents = conv_map_extents,
    .require = require_conv,
    .gradient = conv_gradient,
    .reach = conv_reach,
    .cut = cut_conv,
    .summation = conv_summation,
    .term_reach = conv_term_reach,
    .cut_terms = cut_conv_terms,
    .finish_sum = finish_conv,
    .depth = conv_depth,
    .product = conv_product,
    .epilogue = conv_epilogue,
};
