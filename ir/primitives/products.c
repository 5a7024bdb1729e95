// Matmul and convolution. The evaluator takes the product and its bias, and leaves whatever else
// has been fused into them to the decomposition.
#include "ir/descriptor.h"

// sums[i * sum_step] += factor * terms[i * term_step]. Integers wrap.
static void accumulate(bool floats, Scalar *restrict sums, int64_t sum_step, Scalar factor,
                       const Scalar *restrict terms, int64_t term_step, int64_t count) {
  if (floats)
    for (int64_t i = 0; i < count; i++) sums[i * sum_step].f += factor.f * terms[i * term_step].f;
  else
    for (int64_t i = 0; i < count; i++) sums[i * sum_step].u += factor.u * terms[i * term_step].u;
}

// Sums for all of `result`, each starting from the bias of its place along `axis`.
static Scalar *sums_from_bias(Context *cx, const Tensor *result, const Tensor *bias, int axis) {
  if (!bias) return NEW_ARRAY(cx, Scalar, tensor_count(result));
  Layout spread = {result->layout.shape, .offset = bias->layout.offset};
  spread.strides[axis] = bias->layout.strides[0];
  return tensor_to_scalars(cx, tensor_view(cx, bias, spread));
}

static Value *finish(Builder *b, Value *product, Value *residual, Activation activation) {
  return build_activation(b, activation,
                          residual ? build_binary(b, OP_ADD, product, residual) : product);
}

static void print_activation(const char *role, Activation activation, Text *out) {
  if (!activation.op) return;
  const ScalarOpInfo *info = scalar_op_info(activation.op);
  text_print(out, " %s=%s", role, info->name);
  if (info->arity > 1) text_print(out, "(%.17g,%.17g)", activation.alpha, activation.beta);
}

static void infer_matmul(Context *cx, const Node *node, Signature *out) {
  const Value *left = node_input(node, MATMUL_A), *right = node_input(node, MATMUL_B);
  const Shape a = left->shape, b = right->shape;
  expect_type(cx, right, left->type, "the second factor");
  if (a.rank < 2 || b.rank < 2 || a.dims[a.rank - 1] != b.dims[b.rank - 2])
    fail(cx, "%s cannot be multiplied by %s", shape_text(cx, a), shape_text(cx, b));
  const int64_t columns = b.dims[b.rank - 1];
  const Shape batch =
      shape_broadcast(cx, shape_range(a, 0, a.rank - 2), shape_range(b, 0, b.rank - 2));
  const Shape result = shape_join(cx, batch, SHAPE(a.dims[a.rank - 2], columns));
  expect_shape(cx, node_input(node, MATMUL_BIAS), left->type, SHAPE(columns), "the bias");
  expect_shape(cx, node_input(node, MATMUL_RESIDUAL), left->type, result, "the residual");
  signature_add(cx, out, left->type, result);
}

static int64_t matmul_depth(const Node *node) {
  const Shape a = node_input(node, MATMUL_A)->shape;
  return a.dims[a.rank - 1];
}

static bool matmul_is_plain(const Node *node) {
  return !node_input(node, MATMUL_RESIDUAL) && !node->as.matmul.activation.op;
}

// Where each matrix of a row-major operand starts, for every position of the result's batch.
static Layout matrix_starts(Shape operand, Shape batch) {
  Layout starts = layout_row_major(operand);
  starts.shape.rank -= 2;
  return layout_broadcast(&starts, batch);
}

static const Tensor *evaluate_matmul(Context *cx, const Node *node, const Tensor *const *inputs) {
  if (!matmul_is_plain(node)) return NULL;
  const Shape shape = node_output(node, 0)->shape, batch = shape_range(shape, 0, shape.rank - 2);
  const int64_t rows = shape.dims[shape.rank - 2], columns = shape.dims[shape.rank - 1];
  const int64_t depth = matmul_depth(node);
  const Tensor *result = tensor_new(cx, inputs[MATMUL_A]->type, shape);

  const PoolMark mark = pool_mark(cx);
  const Scalar *a = tensor_to_scalars(cx, inputs[MATMUL_A]),
               *b = tensor_to_scalars(cx, inputs[MATMUL_B]);
  const Layout a_starts = matrix_starts(inputs[MATMUL_A]->layout.shape, batch);
  const Layout b_starts = matrix_starts(inputs[MATMUL_B]->layout.shape, batch);
  Scalar *sums = sums_from_bias(cx, result, inputs[MATMUL_BIAS], shape.rank - 1), *row = sums;
  const bool floats = dtype_is_float(result->type);
  FOR_EACH_INDEX (at, batch) {
    const Scalar *left = a + layout_locate(&a_starts, &at),
                 *right = b + layout_locate(&b_starts, &at);
    for (int64_t i = 0; i < rows; i++, row += columns)
      for (int64_t k = 0; k < depth; k++)
        accumulate(floats, row, 1, left[i * depth + k], right + k * columns, 1, columns);
  }
  tensor_from_scalars(result, sums);
  pool_rewind(cx, mark);
  return result;
}

// The product as one reduction over [..., M, K, N], for the types that no kernel takes.
static Value *sum_of_products(Builder *b, const Node *node) {
  Context *cx = b->graph->cx;
  Value *left = node_input(node, MATMUL_A), *right = node_input(node, MATMUL_B),
        *bias = node_input(node, MATMUL_BIAS);
  const DType type = left->type, wide = dtype_is_half(type) ? TYPE_F32 : type;
  const Axes depth = axis_bit(node_output(node, 0)->shape.rank - 1);
  Attributes as = {.reduce = {.combine = OP_ADD, .axes = depth}};
  Term product = {OP_MUL, wide};
  for (int slot = 0; slot < 2; slot++) {
    const int input = expression_add(cx, &as.reduce.expression, (Term){OP_INPUT, type, {slot}});
    product.operands[slot] =
        wide == type ? input
                     : expression_add(cx, &as.reduce.expression, (Term){OP_CAST, wide, {input}});
  }
  expression_add(cx, &as.reduce.expression, product);
  left = build_unsqueeze(b, left, left->shape.rank);
  right = build_unsqueeze(b, right, right->shape.rank - 2);
  Value *sum =
      build_squeeze(b, build_node(b, PRIM_REDUCE, &as, VALUES(left, right)).items[0], depth);
  return build_cast(b, bias ? build_binary(b, OP_ADD, sum, build_cast(b, bias, wide)) : sum, type);
}

static Values decompose_matmul(Builder *b, const Node *node) {
  if (matmul_is_plain(node)) return values_of_one(b->graph->cx, sum_of_products(b, node));
  Value *const *in = node->inputs.items;
  Value *product = build_node(b, PRIM_MATMUL, &(Attributes){0},
                              VALUES(in[MATMUL_A], in[MATMUL_B], in[MATMUL_BIAS]))
                       .items[0];
  return values_of_one(b->graph->cx,
                       finish(b, product, in[MATMUL_RESIDUAL], node->as.matmul.activation));
}

static void print_matmul(const Node *node, Text *out) {
  print_activation("then", node->as.matmul.activation, out);
}

static void infer_conv(Context *cx, const Node *node, Signature *out) {
  const ConvAttributes *conv = &node->as.conv;
  const Value *x = node_input(node, CONV_X);
  const Shape w = node_input(node, CONV_WEIGHTS)->shape;
  expect_type(cx, node_input(node, CONV_WEIGHTS), x->type, "the weight");
  Shape result = window_result(cx, &conv->window, x->shape, NULL, conv->transposed);
  const int64_t channels = x->shape.dims[1], groups = conv->groups;
  bool fits = w.rank == x->shape.rank && groups > 0 && channels % groups == 0 &&
              w.dims[0] % groups == 0 &&
              (conv->transposed ? w.dims[0] == channels : w.dims[1] == channels / groups);
  for (int i = 0; fits && i < conv->window.rank; i++) fits = w.dims[2 + i] == conv->window.size[i];
  if (!fits)
    fail(cx,
         "a weight of shape %s in %lld groups does not suit the window and an input of shape %s",
         shape_text(cx, w), (long long)groups, shape_text(cx, x->shape));
  result.dims[1] = conv->transposed ? checked_mul(cx, w.dims[1], groups) : w.dims[0];
  expect_shape(cx, node_input(node, CONV_BIAS), x->type, SHAPE(result.dims[1]), "the bias");
  expect_shape(cx, node_input(node, CONV_RESIDUAL), x->type, result, "the residual");
  expect_shape(cx, node_input(node, CONV_SCALE), x->type, SHAPE(channels), "the scale");
  expect_shape(cx, node_input(node, CONV_SHIFT), x->type, SHAPE(channels), "the shift");
  signature_add(cx, out, x->type, result);
}

static int64_t conv_depth(const Node *node) {
  return shape_count(node_input(node, CONV_WEIGHTS)->shape) /
         max_i64(node_output(node, 0)->shape.dims[1], 1);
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
  int64_t shift[MAX_SPATIAL], first[MAX_SPATIAL], end[MAX_SPATIAL];
  const int64_t *stride = p->window.stride;
  for (int i = 0; i < MAX_SPATIAL; i++) {
    shift[i] = tap->dims[i] * p->window.dilation[i] - p->window.pad_begin[i];
    first[i] = max_i64(0, ceil_div(-shift[i], stride[i]));
    end[i] = min_i64(p->coarse[i], ceil_div(p->fine[i] - shift[i], stride[i]));
    if (first[i] >= end[i]) return;
  }
  for (int64_t z = first[0]; z < end[0]; z++) {
    for (int64_t y = first[1]; y < end[1]; y++) {
      const int64_t coarse = (z * p->coarse[1] + y) * p->coarse[2] + first[2];
      const int64_t fine_row = (z * stride[0] + shift[0]) * p->fine[1] + y * stride[1] + shift[1];
      const int64_t fine = fine_row * p->fine[2] + first[2] * stride[2] + shift[2];
      if (p->transposed)
        accumulate(p->floats, sums + fine, stride[2], weight, terms + coarse, 1, end[2] - first[2]);
      else
        accumulate(p->floats, sums + coarse, 1, weight, terms + fine, stride[2], end[2] - first[2]);
    }
  }
}

static const Tensor *evaluate_conv(Context *cx, const Node *node, const Tensor *const *inputs) {
  if (!conv_is_plain(node)) return NULL;
  const ConvAttributes *conv = &node->as.conv;
  const Tensor *result = tensor_new(cx, inputs[CONV_X]->type, node_output(node, 0)->shape);
  const Shape in = layout_in_3d(&inputs[CONV_X]->layout).shape,
              out = layout_in_3d(&result->layout).shape;
  const Shape w = layout_in_3d(&inputs[CONV_WEIGHTS]->layout).shape, taps = shape_range(w, 2, 5);
  const Planes planes = {window_in_3d(&conv->window), conv->transposed,
                         dtype_is_float(result->type), (conv->transposed ? in.dims : out.dims) + 2,
                         (conv->transposed ? out.dims : in.dims) + 2};
  const int64_t in_area = shape_count_of(in, axes_between(2, 5)),
                out_area = shape_count_of(out, axes_between(2, 5));

  const PoolMark mark = pool_mark(cx);
  const Scalar *x = tensor_to_scalars(cx, inputs[CONV_X]),
               *weights = tensor_to_scalars(cx, inputs[CONV_WEIGHTS]);
  Scalar *sums = sums_from_bias(cx, result, inputs[CONV_BIAS], 1);
  const Shape pairs = SHAPE(in.dims[0], w.dims[0], w.dims[1]);
  FOR_EACH_INDEX (pair, pairs) {
    const int64_t n = pair.dims[0], whole = pair.dims[1];
    const int64_t grouped = whole / (w.dims[0] / conv->groups) * w.dims[1] + pair.dims[2];
    Scalar *to = sums + (n * out.dims[1] + (conv->transposed ? grouped : whole)) * out_area;
    const Scalar *from = x + (n * in.dims[1] + (conv->transposed ? whole : grouped)) * in_area;
    const Scalar *weight = weights + (whole * w.dims[1] + pair.dims[2]) * shape_count(taps);
    FOR_EACH_INDEX (tap, taps) accumulate_tap(&planes, &tap, to, *weight++, from);
  }
  tensor_from_scalars(result, sums);
  pool_rewind(cx, mark);
  return result;
}

static Values decompose_conv(Builder *b, const Node *node) {
  if (conv_is_plain(node)) return (Values){0};
  Value *const *in = node->inputs.items;
  Value *x = in[CONV_X];
  if (in[CONV_SCALE])
    x = build_binary(b, OP_ADD, build_binary(b, OP_MUL, x, build_per_channel(b, in[CONV_SCALE], x)),
                     build_per_channel(b, in[CONV_SHIFT], x));
  ConvAttributes plain = node->as.conv;
  x = build_activation(b, plain.input_activation, x);
  plain.input_activation = plain.activation = (Activation){0};
  Value *product = build_conv(b, plain, x, in[CONV_WEIGHTS], in[CONV_BIAS]);
  return values_of_one(b->graph->cx,
                       finish(b, product, in[CONV_RESIDUAL], node->as.conv.activation));
}

static void print_conv(const Node *node, Text *out) {
  const ConvAttributes *conv = &node->as.conv;
  if (conv->transposed) text_print(out, " transposed");
  window_print(&conv->window, out);
  if (conv->groups > 1) text_print(out, " groups=%lld", (long long)conv->groups);
  print_activation("first", conv->input_activation, out);
  print_activation("then", conv->activation, out);
}

const Descriptor matmul_descriptor = {"matmul",     MATMUL_INPUTS,   2,
                                      infer_matmul, evaluate_matmul, decompose_matmul,
                                      print_matmul, matmul_depth};
const Descriptor conv_descriptor = {"conv",        CONV_INPUTS,    2,          infer_conv,
                                    evaluate_conv, decompose_conv, print_conv, conv_depth};
