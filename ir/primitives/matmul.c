// The product of matrices, with a bias, a residual and an activation.
#include "ir/gradient.h"
#include "ir/primitives/products.h"

static void infer_matmul(Context *cx, const Node *node, Signature *out) {
  const Value *left = node_input(node, MATMUL_A), *right = node_input(node, MATMUL_B);
  const Shape a = left->shape, b = right->shape;
  expect_type(cx, right, left->type, "the second factor");
  if (a.rank < 2 || b.rank < 2 || a.dims[a.rank - 1] != b.dims[b.rank - 2])
    fail(cx, "%s cannot be multiplied by %s", shape_text(cx, a), shape_text(cx, b));
  const Extent columns = b.dims[b.rank - 1];
  const Shape batch =
      shape_broadcast(cx, shape_range(a, 0, a.rank - 2), shape_range(b, 0, b.rank - 2));
  const Shape result = shape_join(cx, batch, SHAPE(a.dims[a.rank - 2], columns));
  expect_shape(cx, node_input(node, MATMUL_BIAS), left->type, SHAPE(columns), "the bias");
  expect_shape(cx, node_input(node, MATMUL_RESIDUAL), left->type, result, "the residual");
  signature_add(cx, out, left->type, result);
}

static int64_t matmul_depth(const Node *node) {
  const Shape a = node_input(node, MATMUL_A)->shape;
  return extent_largest(a.dims[a.rank - 1]);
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
  const int64_t rows = shape_number(&shape, shape.rank - 2),
                columns = shape_number(&shape, shape.rank - 1);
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
        sums_accumulate(floats, row, 1, left[i * depth + k], right + k * columns, 1, columns);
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
                       build_epilogue(b, product, in[MATMUL_RESIDUAL], node->as.matmul.activation));
}

static Value *transposed(Builder *b, Value *x) {
  return build_move_axis(b, x, x->shape.rank - 1, x->shape.rank - 2);
}

// [..., K, N] as [..., K * more, N], where the batch axes in `joined` lengthen the depth. They and
// the depth follow each other as in `order`.
static Value *join_depth(Builder *b, Value *x, Axes joined, Shape order) {
  Context *cx = b->graph->cx;
  const int rank = order.rank;
  x = build_reshape(b, x, shape_join(cx, shape_filled(rank - x->shape.rank, 1), x->shape));
  Shape permutation = {0}, shape = {0};
  for (int axis = 0; axis < rank - 2; axis++) {
    if (axes_have(joined, axis)) continue;
    shape_push(cx, &permutation, axis);
    shape_push(cx, &shape, x->shape.dims[axis]);
  }
  joined |= axis_bit(rank - 2);
  for (int i = 0; i < rank; i++)
    if (axes_have(joined, permutation_axis(&order, i))) shape_push(cx, &permutation, order.dims[i]);
  shape_push(cx, &permutation, rank - 1);
  shape = shape_join(cx, shape, SHAPE(shape_count_of(x->shape, joined), x->shape.dims[rank - 1]));
  return build_reshape(b, build_transpose(b, x, permutation), shape);
}

static bool lies_transposed(const Value *matrices) {
  const Layout layout = value_likely_layout(matrices);
  const int row = layout.shape.rank - 2;
  return layout.shape.dims[row] != 1 && layout.strides[row] == 1 && layout.strides[row + 1] != 1;
}

// The gradient by the factor in `slot`. The batch axes that it is broadcast along join the depth,
// so a weight's is one product over every row of the batch. It is made to lie as the factor does.
static Value *factor_gradient(Builder *b, Value *const *factors, int slot, Value *g) {
  Value *factor = factors[slot], *other = factors[MATMUL_A + MATMUL_B - slot];
  const int rank = g->shape.rank, added = rank - factor->shape.rank;
  // From here on both have the depth as their last axis but one.
  if (slot == MATMUL_A) {
    other = transposed(b, other);
    g = transposed(b, g);
  }
  Axes joined = axes_between(0, added);
  for (int axis = added; axis < rank - 2; axis++)
    if (factor->shape.dims[axis - added] == 1 && g->shape.dims[axis] != 1) joined |= axis_bit(axis);
  if (joined) {
    // If the two lie differently, the smaller is copied.
    const bool other_leads = other->shape.rank == rank && value_bytes(other) >= value_bytes(g);
    const Layout layout = value_likely_layout(other_leads ? other : g);
    const Shape order = layout_order(&layout);
    other = join_depth(b, other, joined, order);
    g = join_depth(b, g, joined, order);
  }
  const bool flips = lies_transposed(factor), g_gives_rows = (slot == MATMUL_A) != flips;
  Value *product = g_gives_rows ? build_matmul(b, transposed(b, g), other)
                                : build_matmul(b, transposed(b, other), g);
  return build_reshape(b, flips ? transposed(b, product) : product, factor->shape);
}

Value *build_weight_gradient(Builder *b, Value *x, Value *weights, Value *g) {
  return factor_gradient(b, (Value *[]){x, weights}, MATMUL_B, g);
}

// The weights' gradient comes last, so that nothing reads them once it is there.
static bool matmul_gradient(Builder *b, const Node *node, const Gradients *gradients) {
  if (node->as.matmul.activation.op) return false;
  Value *g = gradients->of_outputs[0];
  for (int slot = MATMUL_BIAS; slot <= MATMUL_RESIDUAL; slot++)
    if (gradients->wanted[slot])
      gradients->of_inputs[slot] = build_sum_to(b, g, node_input(node, slot)->shape);
  for (int slot = MATMUL_A; slot <= MATMUL_B; slot++)
    if (gradients->wanted[slot])
      gradients->of_inputs[slot] = factor_gradient(b, node->inputs.items, slot, g);
  return true;
}

static void print_matmul(const Node *node, Text *out) {
  activation_print("then", node->as.matmul.activation, out);
}

static Reach matmul_reach(const Node *node, int axis, int slot) {
  const int from_end = node_output(node, 0)->shape.rank - axis;
  const bool contracted =
      (slot == MATMUL_A && from_end == 1) || (slot == MATMUL_B && from_end == 2);
  return contracted ? reach_same(ALL_OF_IT) : reach_aligned(node, axis, slot);
}

// The terms are counted along the depth. Where that is two axes merged, as in a weight's gradient
// over [time, batch], they can also be taken by the inner one, from the factors before the merging.
enum { BY_DEPTH, BY_INNER_AXIS };

static Value *made_by(Primitive view, const Value *value) {
  const bool is_so =
      value && value->shape.rank == 2 && value->producer && value->producer->primitive == view;
  return is_so ? node_input(value->producer, 0) : NULL;
}

// As [outer, inner, ...], or NULL.
static Value *unmerged_factor(const Node *node, int slot) {
  Value *rows = node_input(node, slot);
  if (slot == MATMUL_A) rows = made_by(PRIM_TRANSPOSE, rows);
  Value *factor = made_by(PRIM_RESHAPE, rows);
  if (!factor || factor->shape.rank < 3 || factor->shape.dims[0] == 1) return NULL;
  return shape_count_of(factor->shape, axes_between(0, 2)) == rows->shape.dims[0] ? factor : NULL;
}

static Summation matmul_summation(Context *cx, const Node *node) {
  (void)cx;
  const Shape *shape = &node_input(node, MATMUL_A)->shape;
  const Value *a = unmerged_factor(node, MATMUL_A), *b = unmerged_factor(node, MATMUL_B);
  const bool agree = a && b && a->shape.dims[0] == b->shape.dims[0];
  return (Summation){
      SHAPE(shape->dims[shape->rank - 1], agree ? a->shape.dims[1] : 1), MATMUL_RESIDUAL,
      .needs_finish = node_input(node, MATMUL_BIAS) || node->as.matmul.activation.op};
}

static Reach matmul_term_reach(const Node *node, int axis, int slot) {
  if (slot != MATMUL_A && slot != MATMUL_B) return reach_same(ALL_OF_IT);
  if (axis == BY_INNER_AXIS) return reach_same(1);
  return reach_same(node_input(node, slot)->shape.rank - (slot == MATMUL_A ? 1 : 2));
}

static Value *matmul_term_operand(const Node *node, int axis, int slot) {
  return axis == BY_INNER_AXIS && slot <= MATMUL_B ? unmerged_factor(node, slot)
                                                   : node_input(node, slot);
}

static Value *merged(Builder *b, Value *factor) {
  const Shape shape = factor->shape;
  return build_reshape(b, factor,
                       SHAPE(shape_count_of(shape, axes_between(0, 2)),
                             shape_count_of(shape, axes_between(2, shape.rank))));
}

static Values cut_matmul_terms(Builder *b, const Node *node, int axis, Range range, Values inputs) {
  (void)range;
  Value *left = inputs.items[MATMUL_A], *right = inputs.items[MATMUL_B];
  if (axis == BY_INNER_AXIS) {
    left = transposed(b, merged(b, left));
    right = merged(b, right);
  }
  Attributes as = node->as;
  as.matmul.activation = (Activation){0};
  return build_node(b, PRIM_MATMUL, &as, VALUES(left, right, NULL, inputs.items[MATMUL_RESIDUAL]));
}

static Value *finish_matmul(Builder *b, const Node *node, Value *total) {
  return build_epilogue(b, total, node_input(node, MATMUL_BIAS), node->as.matmul.activation);
}

static ProductForm matmul_product(const Node *node) {
  return (ProductForm){.columns_axis = node_output(node, 0)->shape.rank - 1,
                       .weights_slot = MATMUL_B,
                       .terms = (double)matmul_depth(node),
                       .rounds = 1};
}

static Activation *matmul_epilogue(Attributes *as) { return &as->matmul.activation; }

static Axes matmul_mixed_axes(const Node *node, int slot) {
  if (slot != MATMUL_A && slot != MATMUL_B) return 0;
  return axis_from_end(node_input(node, slot)->shape.rank, slot == MATMUL_A ? 1 : 2);
}

const Descriptor matmul_descriptor = {
    .name = "matmul",
    .slots = MATMUL_INPUTS,
    .required = 2,
    .infer = infer_matmul,
    .evaluate = evaluate_matmul,
    .decompose = decompose_matmul,
    .print = print_matmul,
    .mixed_axes = matmul_mixed_axes,
    .gradient = matmul_gradient,
    .reach = matmul_reach,
    .summation = matmul_summation,
    .term_reach = matmul_term_reach,
    .cut_terms = cut_matmul_terms,
    .finish_sum = finish_matmul,
    .term_operand = matmul_term_operand,
    .ignores_input_order = true,
    .depth = matmul_depth,
    .product = matmul_product,
    .epilogue = matmul_epilogue,
};
