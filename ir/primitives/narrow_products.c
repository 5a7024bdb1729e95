// Matrix products and convolutions whose weights are codes or halves. Each has the shape and the
// reach of its plain twin, and decomposes into that twin on widened operands.
#include "ir/narrow.h"
#include "ir/primitives/products.h"
#include "ir/primitives/window.h"
#include "ir/shorthand.h"

static bool is_conv(const Node *node) { return node->primitive == PRIM_NARROW_CONV; }

static const Descriptor *twin_descriptor(const Node *node) {
  return is_conv(node) ? &conv_descriptor : &matmul_descriptor;
}

static bool has_paired_rows(const Node *node) {
  return !is_conv(node) && node_quantization(node)->bits == 4;
}

static int columns_axis(const Node *node, Shape result) {
  return is_conv(node) ? 1 : result.rank - 1;
}

static Extent depth_of_matmul(const Node *node) {
  const Shape x = node_input(node, NARROW_X)->shape;
  return x.rank ? x.dims[x.rank - 1] : 0;
}

static Shape infer_twin_shape(Context *cx, const Node *node) {
  Value x = *node_input(node, NARROW_X), weights = *node_input(node, NARROW_WEIGHTS);
  weights.type = x.type;
  if (has_paired_rows(node)) {
    const Extent depth = depth_of_matmul(node);
    if (weights.shape.rank != 2 || weights.shape.dims[0] != extent_ceil_div(depth, 2))
      fail(cx, "%s does not hold %s rows of 4 bits", shape_text(cx, weights.shape),
           extent_text(cx, depth));
    weights.shape.dims[0] = depth;
  }
  Node twin = {.as = node->as, .inputs = {(Value *[CONV_INPUTS]){&x, &weights}, CONV_INPUTS}};
  Signature signature = {0};
  twin_descriptor(node)->infer(cx, &twin, &signature);
  return signature.items[0].shape;
}

static void expect_weights(Context *cx, const Node *node, Extent columns) {
  const Quantization *q = node_quantization(node);
  const Value *weights = node_input(node, NARROW_WEIGHTS), *scale = node_input(node, NARROW_SCALE);
  const bool is_integer = narrow_is_integer(node), are_codes = dtype_is_byte(weights->type);
  if (!are_codes && (is_integer || scale || !dtype_is_half(weights->type)))
    fail(cx, "the weights are %s, and must be of 8 bits", dtype_name(weights->type));
  if (are_codes && !scale && !(is_integer && q->type == TYPE_I32))
    fail(cx, "quantised weights lack their scale");
  if (q->block && (is_integer || is_conv(node)))
    fail(cx, "only a matrix product of floats can have weights in blocks");
  const Shape blocks =
      SHAPE(q->block ? extent_ceil_div(depth_of_matmul(node), q->block) : 1, columns);
  expect_float(cx, scale, "the scale");
  if (scale) expect_shape(cx, scale, is_integer ? TYPE_F32 : scale->type, blocks, "the scale");
  expect_shape(cx, node_input(node, NARROW_ZERO), weights->type, blocks, "the zero point");
}

static void infer_narrow(Context *cx, const Node *node, Signature *out) {
  const Value *x = node_input(node, NARROW_X), *residual = node_input(node, NARROW_RESIDUAL);
  if (!narrow_is_integer(node)) expect_float(cx, x, "the input");
  const Shape result = infer_twin_shape(cx, node);
  const Extent columns = result.dims[columns_axis(node, result)];
  const DType type = narrow_is_integer(node) ? node_quantization(node)->type : x->type;
  expect_weights(cx, node, columns);
  expect_shape(cx, node_input(node, NARROW_BIAS), dtype_is_float(type) ? type : TYPE_I32,
               SHAPE(columns), "the bias");
  expect_shape(cx, residual, type, result, "the residual");
  expect_shape(cx, node_input(node, NARROW_X_SCALE), TYPE_F32, SCALAR_SHAPE, "the input's scale");
  expect_shape(cx, node_input(node, NARROW_X_ZERO),
               node_quantization(node)->quantizes_input ? TYPE_U8 : x->type, SCALAR_SHAPE,
               "the input's zero point");
  signature_add(cx, out, type, result);
}

// Meaning

// The codes or halves in the shape that the twin takes.
static Value *whole_weights(Builder *b, const Node *node) {
  Value *weights = node_input(node, NARROW_WEIGHTS);
  if (!has_paired_rows(node)) return weights;
  Value *columns = build_unpacked_nibbles(b, build_move_axis(b, weights, 0, 1), TYPE_U8);
  return build_move_axis(b, build_narrow(b, columns, 1, 0, depth_of_matmul(node)), 0, 1);
}

// A scale or zero point, as it broadcasts to the weights or else counts their blocks.
static Value *like_weights(Builder *b, const Node *node, Value *parameter) {
  if (!is_conv(node)) return parameter;
  const Shape weights = node_input(node, NARROW_WEIGHTS)->shape;
  const Shape ones = shape_filled(weights.rank, 1);
  if (!node->as.conv.transposed)
    return build_reshape(b, parameter, shape_with(ones, 0, weights.dims[0]));
  const int64_t groups = node->as.conv.groups;
  Value *by_group = build_reshape(b, parameter, SHAPE(groups, 1, weights.dims[1]));
  by_group = build_broadcast(b, by_group,
                             SHAPE(groups, extent_div(weights.dims[0], groups), weights.dims[1]));
  return build_reshape(b, by_group,
                       shape_with(shape_with(ones, 0, weights.dims[0]), 1, weights.dims[1]));
}

static Value *dequantized_weights(Builder *b, const Node *node) {
  const Quantization *q = node_quantization(node);
  Value *weights = whole_weights(b, node), *scale = node_input(node, NARROW_SCALE);
  if (!scale) return weights;
  Value *zero = node_input(node, NARROW_ZERO);
  if (!zero) zero = build_filled(b, weights->type, scale->shape, q->weight_zero);
  const Conversion how = {.axis = weights->shape.rank - 2, .block = q->block};
  return build_dequantize(b, how, weights, widened(b, like_weights(b, node, scale)),
                          like_weights(b, node, zero));
}

// What is left of x once each block of a row is rounded to codes of its own scale.
static Value *rounded_input(Builder *b, Value *x, int64_t block) {
  const int last = x->shape.rank - 1;
  const int64_t depth = shape_number(&x->shape, last), length = block ? block : depth;
  const Shape none = shape_filled(last + 1, 0);
  const Shape padding = shape_with(none, last, round_up(depth, length) - depth);
  Value *padded = build_pad(b, widened(b, x), none, padding, build_number(b, TYPE_F32, 0));
  Value *blocks = build_reshape(b, padded,
                                shape_join(b->graph->cx, shape_range(x->shape, 0, last),
                                           SHAPE(ceil_div(depth, length), length)));
  Value *peak = build_reduce(b, OP_MAX, build_unary(b, OP_ABS, blocks), axis_bit(last + 1));
  peak = build_with_number(b, OP_MAX, peak, AC_LEAST_PEAK);
  Value *largest = like(b, peak, AC_LARGEST_ROUNDED);
  Value *codes = build_unary(b, OP_ROUND, mul(b, blocks, divide(b, largest, peak)));
  Value *rounded = build_reshape(b, mul(b, codes, divide(b, peak, largest)), padded->shape);
  return build_cast(b, build_narrow(b, rounded, last, 0, depth), x->type);
}

static Value *twin_product(Builder *b, const Node *node, Value *x, Value *weights, Value *bias) {
  if (!is_conv(node))
    return build_node(b, PRIM_MATMUL, &(Attributes){0}, VALUES(x, weights, bias)).items[0];
  const ConvAttributes *conv = &node->as.conv;
  return build_conv(b, (ConvAttributes){conv->window, conv->groups, conv->transposed}, x, weights,
                    bias);
}

static Value *product_of_floats(Builder *b, const Node *node) {
  const Quantization *q = node_quantization(node);
  Value *x = node_input(node, NARROW_X);
  Value *weights = build_cast(b, dequantized_weights(b, node), x->type);
  if (q->rounds_input) x = rounded_input(b, x, q->block);
  return twin_product(b, node, x, weights, node_input(node, NARROW_BIAS));
}

static Value *less_zero(Builder *b, Value *codes, Value *zero, int32_t fixed_zero) {
  return zero ? sub(b, build_cast(b, codes, TYPE_I32), build_cast(b, zero, TYPE_I32))
              : build_centered(b, codes, fixed_zero);
}

static Value *input_codes(Builder *b, const Node *node) {
  Value *x = node_input(node, NARROW_X);
  if (!node_quantization(node)->quantizes_input) return x;
  return build_quantize(b, (Conversion){.type = TYPE_U8}, x, node_input(node, NARROW_X_SCALE),
                        node_input(node, NARROW_X_ZERO));
}

static Value *integer_sums(Builder *b, const Node *node, Value *bias) {
  const Quantization *q = node_quantization(node);
  Value *zero = node_input(node, NARROW_ZERO);
  Value *x = less_zero(b, input_codes(b, node), node_input(node, NARROW_X_ZERO), q->input_zero);
  Value *weights = less_zero(b, whole_weights(b, node), zero ? like_weights(b, node, zero) : NULL,
                             q->weight_zero);
  return twin_product(b, node, x, weights, bias);
}

static Value *by_column(Builder *b, const Node *node, Value *numbers) {
  numbers = build_reshape(b, numbers, SHAPE(shape_count(numbers->shape)));
  return is_conv(node) ? build_per_channel(b, numbers, node_output(node, 0)) : numbers;
}

static Value *sums_as_floats(Builder *b, const Node *node) {
  Value *scale = by_column(b, node, node_input(node, NARROW_SCALE));
  Value *x_scale = node_input(node, NARROW_X_SCALE), *bias = node_input(node, NARROW_BIAS);
  Value *sums = build_cast(b, integer_sums(b, node, NULL), TYPE_F32);
  Value *y = mul(b, sums, x_scale ? mul(b, x_scale, scale) : scale);
  return bias ? add(b, y, by_column(b, node, bias)) : y;
}

static Value *sums_as_integers(Builder *b, const Node *node) {
  const Quantization *q = node_quantization(node);
  Value *sums = integer_sums(b, node, node_input(node, NARROW_BIAS));
  Value *residual = node_input(node, NARROW_RESIDUAL);
  if (q->type == TYPE_I32) return residual ? add(b, sums, residual) : sums;
  Value *factor = by_column(b, node, node_input(node, NARROW_SCALE));
  Value *codes = build_requantized(b, sums, factor, q->codes, q->type);
  return residual ? build_code_sum(b, codes, residual, &q->sum, q->type) : codes;
}

static Values decompose_narrow(Builder *b, const Node *node) {
  Context *cx = b->graph->cx;
  if (!dtype_is_float(node_output(node, 0)->type))
    return values_of_one(cx, sums_as_integers(b, node));
  Value *product = narrow_is_integer(node) ? sums_as_floats(b, node) : product_of_floats(b, node);
  return values_of_one(
      cx, build_epilogue(b, product, node_input(node, NARROW_RESIDUAL), narrow_activation(node)));
}

static void print_narrow(const Node *node, Text *out) {
  const Quantization *q = node_quantization(node);
  twin_descriptor(node)->print(node, out);
  if (q->bits) text_print(out, " bits=%d", q->bits);
  if (q->block) text_print(out, " block=%lld", (long long)q->block);
  if (q->rounds_input) text_print(out, " rounds_input");
  if (q->quantizes_input) text_print(out, " quantizes_input");
  if (q->input_zero) text_print(out, " input_zero=%d", q->input_zero);
  if (q->weight_zero) text_print(out, " weight_zero=%d", q->weight_zero);
  if (!dtype_is_byte(node_output(node, 0)->type)) return;
  codes_print("codes", q->codes, out);
  if (node_input(node, NARROW_RESIDUAL)) code_sum_print(&q->sum, out);
}

// Tiling and cost

static Reach narrow_reach(const Node *node, int axis, int slot) {
  if (slot <= NARROW_RESIDUAL) return twin_descriptor(node)->reach(node, axis, slot);
  const bool cuts_columns = axis == columns_axis(node, node_output(node, 0)->shape);
  return reach_same(cuts_columns && slot <= NARROW_ZERO ? 1 : ALL_OF_IT);
}

static Values cut_narrow_conv(Builder *b, const Node *node, int axis, Range range, Values inputs) {
  return conv_descriptor.cut(b, node, axis, range, inputs);
}

// Only a result of floats is a plain sum. A row that is rounded to one scale must be seen whole.
static Summation narrow_summation(Context *cx, const Node *node) {
  const Quantization *q = node_quantization(node);
  if (!dtype_is_float(node_output(node, 0)->type) || (q->rounds_input && !q->block))
    return (Summation){0};
  Summation sum = twin_descriptor(node)->summation(cx, node);
  sum.terms.rank = (int)min_i64(sum.terms.rank, 1);
  return sum;
}

static Reach narrow_term_reach(const Node *node, int axis, int slot) {
  const int64_t block = node_quantization(node)->block;
  if (slot == NARROW_WEIGHTS && has_paired_rows(node)) return (Reach){0, 1, 2};
  if (slot <= NARROW_RESIDUAL) return twin_descriptor(node)->term_reach(node, axis, slot);
  return block && slot <= NARROW_ZERO ? (Reach){0, 1, block} : reach_same(ALL_OF_IT);
}

static Values cut_narrow_terms(Builder *b, const Node *node, int axis, Range range, Values inputs) {
  (void)axis, (void)range;
  Attributes as = node->as;
  *node_descriptor(node)->epilogue(&as) = (Activation){0};
  inputs.items[NARROW_BIAS] = NULL;
  return build_node(b, node->primitive, &as, inputs);
}

static Value *finish_narrow(Builder *b, const Node *node, Value *total) {
  return twin_descriptor(node)->finish_sum(b, node, total);
}

static void require_narrow_conv(Builder *b, const Node *node) { conv_descriptor.require(b, node); }
static int64_t narrow_depth(const Node *node) { return twin_descriptor(node)->depth(node); }

static Axes narrow_mixed_axes(const Node *node, int slot) {
  return twin_descriptor(node)->mixed_axes(node, slot);
}

static ProductForm narrow_product(const Node *node) {
  ProductForm form = twin_descriptor(node)->product(node);
  form.on_bytes = narrow_is_integer(node) || node_quantization(node)->rounds_input;
  return form;
}

static Activation *narrow_conv_epilogue(Attributes *as) { return &as->conv.activation; }
static Activation *narrow_matmul_epilogue(Attributes *as) { return &as->matmul.activation; }

const Descriptor narrow_matmul_descriptor = {
    .name = "narrow_matmul",
    .slots = NARROW_INPUTS,
    .required = 2,
    .infer = infer_narrow,
    .decompose = decompose_narrow,
    .print = print_narrow,
    .mixed_axes = narrow_mixed_axes,
    .reach = narrow_reach,
    .ignores_input_order = true,
    .summation = narrow_summation,
    .term_reach = narrow_term_reach,
    .cut_terms = cut_narrow_terms,
    .finish_sum = finish_narrow,
    .depth = narrow_depth,
    .product = narrow_product,
    .epilogue = narrow_matmul_epilogue,
};

const Descriptor narrow_conv_descriptor = {
    .name = "narrow_conv",
    .slots = NARROW_INPUTS,
    .required = 2,
    .infer = infer_narrow,
    .decompose = decompose_narrow,
    .print = print_narrow,
    .slides_window = true,
    .mixed_axes = narrow_mixed_axes,
    .map_extents = conv_map_extents,
    .require = require_narrow_conv,
    .reach = narrow_reach,
    .cut = cut_narrow_conv,
    .summation = narrow_summation,
    .term_reach = narrow_term_reach,
    .cut_terms = cut_narrow_terms,
    .finish_sum = finish_narrow,
    .depth = narrow_depth,
    .product = narrow_product,
    .epilogue = narrow_conv_epilogue,
};
