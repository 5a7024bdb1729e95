// Batch norm. Its statistics, scale and shift fold into a factor and an offset for each channel, so
// it is one map, which any part of a batch can repeat. Its backward pass reads x and dy twice: for
// two sums a channel, and for the input's gradient. Neither needs the result.
#include "ir/primitives/products.h"

static void infer_batch_norm(Context *cx, const Node *node, Signature *out) {
  static const char *const roles[BATCH_NORM_INPUTS] = {"the input", "the scale",    "the shift",
                                                       "the mean",  "the variance", "the factor",
                                                       "the offset"};
  const Value *x = node_input(node, BATCH_NORM_X);
  expect_axis(cx, x, 1);
  for (int slot = 0; slot < BATCH_NORM_INPUTS; slot++) {
    const Value *value = node_input(node, slot);
    expect_float(cx, value, roles[slot]);
    if (slot && value) expect_shape(cx, value, value->type, SHAPE(x->shape.dims[1]), roles[slot]);
  }
  signature_add(cx, out, x->type, x->shape);
}

static Value *product(Builder *b, Value *x, Value *y) { return build_binary(b, OP_MUL, x, y); }

static Value *input_as(Builder *b, const Node *node, int slot, DType type) {
  return build_cast(b, node_input(node, slot), type);
}

static Value *reciprocal_deviation(Builder *b, const Node *node, DType type) {
  Value *variance = input_as(b, node, BATCH_NORM_VARIANCE, type);
  variance = build_with_number(b, OP_ADD, variance, node->as.batch_norm.epsilon);
  return build_unary(b, OP_RECIPROCAL, build_unary(b, OP_SQRT, variance));
}

typedef struct {
  Value *factor, *offset;
} Folded;

static Folded folded(Builder *b, const Node *node) {
  if (node_input(node, BATCH_NORM_FACTOR))
    return (Folded){node_input(node, BATCH_NORM_FACTOR), node_input(node, BATCH_NORM_OFFSET)};
  const DType given = node_output(node, 0)->type, type = dtype_is_half(given) ? TYPE_F32 : given;
  Value *scale = input_as(b, node, BATCH_NORM_SCALE, type);
  Value *factor = product(b, scale, reciprocal_deviation(b, node, type));
  Value *centre = product(b, input_as(b, node, BATCH_NORM_MEAN, type), factor);
  return (Folded){factor,
                  build_binary(b, OP_SUB, input_as(b, node, BATCH_NORM_SHIFT, type), centre)};
}

static Values decompose_batch_norm(Builder *b, const Node *node) {
  Value *x = build_widened(b, node_input(node, BATCH_NORM_X));
  const Folded f = folded(b, node);
  return build_narrowed_result(
      b, node, build_prologue(b, x, f.factor, f.offset, node->as.batch_norm.activation));
}

static Values batch_norm_for_training(Builder *b, const Node *node) {
  Value *const *in = node->inputs.items;
  if (in[BATCH_NORM_FACTOR]) return (Values){0};
  const Folded f = folded(b, node);
  return build_node(b, PRIM_BATCH_NORM, &node->as,
                    VALUES(in[BATCH_NORM_X], in[BATCH_NORM_SCALE], in[BATCH_NORM_SHIFT],
                           in[BATCH_NORM_MEAN], in[BATCH_NORM_VARIANCE], f.factor, f.offset));
}

// The gradients of the four vectors, in float64 and by slot.
static void vector_gradients(Builder *b, const Node *node, Value *sums, Value **out) {
  Value *mean = input_as(b, node, BATCH_NORM_MEAN, TYPE_F64);
  Value *reciprocal = reciprocal_deviation(b, node, TYPE_F64);
  Value *total = build_pick(b, sums, 0, 0);
  Value *centred = build_binary(b, OP_SUB, build_pick(b, sums, 0, 1), product(b, mean, total));
  Value *factor = input_as(b, node, BATCH_NORM_SCALE, TYPE_F64);
  factor = build_unary(b, OP_NEG, product(b, factor, reciprocal));
  out[BATCH_NORM_SHIFT] = total;
  out[BATCH_NORM_SCALE] = product(b, centred, reciprocal);
  out[BATCH_NORM_MEAN] = product(b, factor, total);
  out[BATCH_NORM_VARIANCE] = product(b, product(b, factor, out[BATCH_NORM_SCALE]),
                                     build_with_number(b, OP_MUL, reciprocal, 0.5));
}

// What x receives through its own mean and variance, which is a line in x.
static Value *through_statistics(Builder *b, const Node *node, Value *x, Value *const *of_vectors) {
  Value *count = build_extent(b, TYPE_F64, shape_count(shape_with(x->shape, 1, 1)));
  Value *slope = build_with_number(b, OP_MUL, of_vectors[BATCH_NORM_VARIANCE], 2);
  slope = build_cast(b, build_binary(b, OP_DIV, slope, count), x->type);
  Value *at_mean =
      product(b, build_cast(b, slope, TYPE_F64), input_as(b, node, BATCH_NORM_MEAN, TYPE_F64));
  Value *level =
      build_binary(b, OP_SUB, build_binary(b, OP_DIV, of_vectors[BATCH_NORM_MEAN], count), at_mean);
  return build_prologue(b, x, slope, build_cast(b, level, x->type), (Activation){0});
}

static bool batch_norm_gradient(Builder *b, const Node *node, const Gradients *gradients) {
  const BatchNormAttributes *how = &node->as.batch_norm;
  Value *x = build_widened(b, node_input(node, BATCH_NORM_X));
  Value *dy = build_widened(b, gradients->of_outputs[0]), *of_vectors[BATCH_NORM_INPUTS];
  const Folded f = folded(b, node);
  const Values operands =
      how->activation.op ? VALUES(dy, x, NULL, f.factor, f.offset) : VALUES(dy, x);
  const Attributes bounds = {.activation = how->activation};
  vector_gradients(b, node, build_node(b, PRIM_CHANNEL_SUMS, &bounds, operands).items[0],
                   of_vectors);
  const int last = how->own_statistics ? BATCH_NORM_SHIFT : BATCH_NORM_VARIANCE;
  for (int slot = BATCH_NORM_SCALE; slot <= last; slot++)
    if (gradients->wanted[slot])
      gradients->of_inputs[slot] = build_cast(b, of_vectors[slot], node_input(node, slot)->type);
  if (!gradients->wanted[BATCH_NORM_X]) return true;

  Value *dx = product(b, build_unclipped(b, dy, x, f.factor, f.offset, how->activation),
                      build_per_channel(b, f.factor, x));
  if (how->own_statistics)
    dx = build_binary(b, OP_ADD, dx, through_statistics(b, node, x, of_vectors));
  gradients->of_inputs[BATCH_NORM_X] = build_cast(b, dx, node_output(node, 0)->type);
  return true;
}

static void print_batch_norm(const Node *node, Text *out) {
  const BatchNormAttributes *how = &node->as.batch_norm;
  text_print(out, " epsilon=%.17g%s", how->epsilon, how->own_statistics ? " own_statistics" : "");
  activation_print("then", how->activation, out);
}

const Descriptor batch_norm_descriptor = {
    .name = "batch_norm",
    .slots = BATCH_NORM_INPUTS,
    .required = BATCH_NORM_FACTOR,
    .infer = infer_batch_norm,
    .decompose = decompose_batch_norm,
    .print = print_batch_norm,
    .gradient = batch_norm_gradient,
    .for_training = batch_norm_for_training,
    .is_light = true,
};

Statistics build_statistics(Builder *b, Value *x) {
  Value *sums = build_node(b, PRIM_CHANNEL_SUMS, &(Attributes){0}, VALUES(x, x)).items[0];
  Value *count = build_extent(b, TYPE_F64, shape_count(shape_with(x->shape, 1, 1)));
  Value *mean = build_binary(b, OP_DIV, build_pick(b, sums, 0, 0), count);
  Value *square = build_binary(b, OP_DIV, build_pick(b, sums, 0, 1), count);
  Value *variance =
      build_unary(b, OP_RELU, build_binary(b, OP_SUB, square, product(b, mean, mean)));
  return (Statistics){mean, variance, count};
}
