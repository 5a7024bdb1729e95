// Quantize and dequantize. Most are taken up by the products around them, and the rest become maps.
#include "ir/descriptor.h"
#include "ir/narrow.h"
#include "ir/shorthand.h"

// Added to a whole float32 of under 2^22, this leaves the number in its low bits.
static const double LOW_BITS = 12582912;

static void expect_parameters(Context *cx, const Node *node) {
  const Conversion *how = &node->as.conversion;
  const Value *x = node_input(node, CONVERT_X), *scale = node_input(node, CONVERT_SCALE),
              *zero = node_input(node, CONVERT_ZERO);
  expect_float(cx, scale, "the scale");
  expect_type(cx, zero, how->type, "the zero point");
  if (!how->block) {
    expect_broadcast(cx, scale, x->shape, "the scale");
    expect_broadcast(cx, zero, x->shape, "the zero point");
    return;
  }
  expect_axis(cx, x, how->axis);
  const Shape blocks =
      shape_with(x->shape, how->axis, extent_ceil_div(x->shape.dims[how->axis], how->block));
  expect_shape(cx, scale, scale->type, blocks, "the scale");
  expect_shape(cx, zero, zero->type, blocks, "the zero point");
}

static void infer_quantize(Context *cx, const Node *node, Signature *out) {
  const Value *x = node_input(node, CONVERT_X);
  expect_parameters(cx, node);
  expect_type(cx, x, node_input(node, CONVERT_SCALE)->type, "the input");
  signature_add(cx, out, node->as.conversion.type, x->shape);
}

static void infer_dequantize(Context *cx, const Node *node, Signature *out) {
  expect_parameters(cx, node);
  signature_add(cx, out, node_input(node, CONVERT_SCALE)->type, node_input(node, CONVERT_X)->shape);
}

// A conversion's inputs, which broadcast against each other.
typedef struct {
  Value *x, *scale, *zero;
} Operands;

typedef Value *Formula(Builder *b, const Conversion *how, Operands in);

static bool is_zero(const Value *value) {
  double number = 0;
  return value_is_number(value, &number) && number == 0;
}

// A cast from a float saturates at 64 bits, which no processor does in its vectors.
static Value *as_codes(Builder *b, Value *whole, DType type) {
  if (whole->type == TYPE_F32) whole = build_bitcast(b, offset_by(b, whole, LOW_BITS), TYPE_I32);
  return build_cast(b, whole, type);
}

static Value *quantized(Builder *b, const Conversion *how, Operands in) {
  const AcCodes codes = codes_of_type(how->type, how->bits, 0);
  Value *y = build_unary(b, OP_ROUND, widened(b, divide(b, in.x, in.scale)));
  if (!is_zero(in.zero)) y = add(b, y, build_cast(b, in.zero, y->type));
  return as_codes(b, clamped(b, y, codes.low, codes.high), how->type);
}

static Value *dequantized(Builder *b, const Conversion *how, Operands in) {
  (void)how;
  Value *scale = widened(b, in.scale), *y = build_cast(b, in.x, scale->type);
  if (!is_zero(in.zero)) y = sub(b, y, build_cast(b, in.zero, y->type));
  return build_cast(b, mul(b, y, scale), in.scale->type);
}

// `count` runs of `length` elements from `start` on, as two axes.
static Value *runs(Builder *b, Value *x, int axis, int64_t start, int64_t count, int64_t length) {
  Context *cx = b->graph->cx;
  const Shape outer = shape_join(cx, shape_range(x->shape, 0, axis), SHAPE(count, length));
  return build_reshape(b, build_narrow(b, x, axis, start, count * length),
                       shape_join(cx, outer, shape_range(x->shape, axis + 1, x->shape.rank)));
}

// Converts the whole blocks, and then the shorter one that may follow them.
static Value *by_runs(Builder *b, const Conversion *how, Operands all, Formula *convert) {
  const int axis = how->axis;
  const int64_t extent = shape_number(&all.x->shape, axis), whole = extent / how->block;
  Values parts = {0};
  for (int tail = 0; tail <= (extent % how->block > 0); tail++) {
    const int64_t first = tail ? whole : 0, count = tail ? 1 : whole;
    const int64_t length = tail ? extent % how->block : how->block;
    const Operands part = {runs(b, all.x, axis, first * how->block, count, length),
                           runs(b, all.scale, axis, first, count, 1),
                           runs(b, all.zero, axis, first, count, 1)};
    PUSH(b->graph->cx, &parts,
         build_reshape(b, convert(b, how, part), shape_with(all.x->shape, axis, count * length)));
  }
  return build_concat(b, parts, axis);
}

static Value *converted(Builder *b, const Node *node, Formula *convert) {
  const Conversion *how = &node->as.conversion;
  Operands in = {node_input(node, CONVERT_X), node_input(node, CONVERT_SCALE),
                 node_input(node, CONVERT_ZERO)};
  if (!how->block) return convert(b, how, in);
  const Extent extent = in.x->shape.dims[how->axis];
  if (!extent_varies(extent)) return by_runs(b, how, in, convert);
  Value *blocks = divide(b, build_iota(b, 1, 0, extent), integer(b, how->block));
  in.scale = build_gather(b, in.scale, how->axis, VALUES(blocks));
  in.zero = build_gather(b, in.zero, how->axis, VALUES(blocks));
  return convert(b, how, in);
}

static Values decompose_quantize(Builder *b, const Node *node) {
  return values_of_one(b->graph->cx, converted(b, node, quantized));
}

static Values decompose_dequantize(Builder *b, const Node *node) {
  return values_of_one(b->graph->cx, converted(b, node, dequantized));
}

static void print_conversion(const Node *node, Text *out) {
  const Conversion *how = &node->as.conversion;
  if (how->bits) text_print(out, " bits=%d", how->bits);
  if (how->block) text_print(out, " axis=%d block=%lld", how->axis, (long long)how->block);
}

const Descriptor quantize_descriptor = {
    .name = "quantize",
    .slots = CONVERT_INPUTS,
    .required = CONVERT_INPUTS,
    .infer = infer_quantize,
    .decompose = decompose_quantize,
    .print = print_conversion,
    .merges_repeats = true,
    .is_light = true,
};

const Descriptor dequantize_descriptor = {
    .name = "dequantize",
    .slots = CONVERT_INPUTS,
    .required = CONVERT_INPUTS,
    .infer = infer_dequantize,
    .decompose = decompose_dequantize,
    .print = print_conversion,
    .widens_codes = true,
    .merges_repeats = true,
    .is_light = true,
};
