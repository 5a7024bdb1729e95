// The builders of single primitives, each a few lines over build_node.
#include "ir/descriptor.h"

static Value *build_one(Builder *b, Primitive primitive, Attributes attributes, Values inputs) {
  return build_node(b, primitive, &attributes, inputs).items[0];
}

Value *build_constant(Builder *b, const Tensor *tensor) { return graph_constant(b->graph, tensor); }

Value *build_scalar(Builder *b, DType type, Scalar value) {
  const Tensor *tensor = tensor_new(b->graph->cx, type, SCALAR_SHAPE);
  tensor_set(tensor, 0, value);
  return build_constant(b, tensor);
}

Value *build_number(Builder *b, DType type, double number) {
  return build_scalar(b, type, scalar_of(type, number));
}

Value *build_filled(Builder *b, DType type, Shape shape, double number) {
  return build_broadcast(b, build_number(b, type, number), shape);
}

Value *build_ints(Builder *b, const int64_t *numbers, int64_t count) {
  Context *cx = b->graph->cx;
  return build_constant(
      b, tensor_wrap(cx, TYPE_I64, SHAPE(count), pool_copy(cx, numbers, count, sizeof *numbers)));
}

// A long one is the running sum of ones, so that the limits on folding apply to it.
Value *build_iota(Builder *b, int rank, int axis, Extent extent) {
  if (rank > MAX_RANK) fail(b->graph->cx, "a tensor needs a rank above the limit of %d", MAX_RANK);
  const Shape shape = shape_with(shape_filled(rank, 1), axis, extent);
  const int64_t most = extent_largest(extent);
  if (most > MAX_FOLDED_GROWTH / (int64_t)sizeof(int64_t))
    return build_with_number(b, OP_SUB,
                             build_scan(b, OP_ADD, build_filled(b, TYPE_I64, shape, 1), axis), 1);
  const Tensor *tensor = tensor_new(b->graph->cx, TYPE_I64, shape_largest(shape));
  for (int64_t i = 0; i < most; i++) ((int64_t *)tensor->data)[i] = i;
  return build_narrow(b, build_constant(b, tensor), axis, 0, extent);
}

Value *build_reshape(Builder *b, Value *x, Shape shape) {
  if (shape_equal(x->shape, shape)) return x;
  const Extent has = shape_count(x->shape), wanted = shape_count(shape);
  if (has != wanted && !extent_differs(has, wanted))
    x = build_conform_axis(b, build_reshape(b, x, SHAPE(has)), 0, wanted);
  return build_one(b, PRIM_RESHAPE, (Attributes){.shape = shape}, VALUES(x));
}

Value *build_squeeze(Builder *b, Value *x, Axes axes) {
  Shape shape = {0};
  for (int axis = 0; axis < x->shape.rank; axis++) {
    if (axes_have(axes, axis)) x = build_conform_axis(b, x, axis, 1);
    if (!axes_have(axes, axis))
      shape.dims[shape.rank++] = x->shape.dims[axis];
    else if (x->shape.dims[axis] != 1)
      fail(b->graph->cx, "axis %d of %s cannot be squeezed", axis,
           shape_text(b->graph->cx, x->shape));
  }
  return build_reshape(b, x, shape);
}

Value *build_unsqueeze(Builder *b, Value *x, int axis) {
  Context *cx = b->graph->cx;
  if (axis != x->shape.rank) expect_axis(cx, x, axis);
  Shape shape = shape_range(x->shape, 0, axis);
  shape_push(cx, &shape, 1);
  return build_reshape(b, x, shape_join(cx, shape, shape_range(x->shape, axis, x->shape.rank)));
}

Value *build_per_channel(Builder *b, Value *vector, const Value *image) {
  return build_reshape(b, vector,
                       shape_with(shape_filled(image->shape.rank - 1, 1), 0, image->shape.dims[1]));
}

Value *build_transpose(Builder *b, Value *x, Shape permutation) {
  if (shape_equal(permutation, permutation_identity(x->shape.rank))) return x;
  return build_one(b, PRIM_TRANSPOSE, (Attributes){.permutation = permutation}, VALUES(x));
}

Value *build_move_axis(Builder *b, Value *x, int from, int to) {
  expect_axis(b->graph->cx, x, from);
  expect_axis(b->graph->cx, x, to);
  return build_transpose(b, x, permutation_moving(x->shape.rank, from, to));
}

Value *build_slice(Builder *b, Value *x, Shape starts, Shape steps, Shape extents) {
  const int rank = x->shape.rank;
  for (int axis = 0; axis < extents.rank; axis++)
    if (extents.dims[axis] <= 1) steps.dims[axis] = 1;
  if (shape_equal(extents, x->shape) && shape_equal(starts, shape_filled(rank, 0)) &&
      shape_equal(steps, shape_filled(rank, 1)))
    return x;
  return build_one(b, PRIM_SLICE, (Attributes){.slice = {starts, steps, extents}}, VALUES(x));
}

static Value *build_along(Builder *b, Value *x, int axis, Extent start, int64_t step,
                          Extent extent) {
  const int rank = x->shape.rank;
  return build_slice(b, x, shape_with(shape_filled(rank, 0), axis, start),
                     shape_with(shape_filled(rank, 1), axis, step),
                     shape_with(x->shape, axis, extent));
}

Value *build_narrow(Builder *b, Value *x, int axis, Extent start, Extent extent) {
  expect_axis(b->graph->cx, x, axis);
  return build_along(b, x, axis, start, 1, extent);
}

Value *build_pick(Builder *b, Value *x, int axis, Extent position) {
  Value *row = build_narrow(b, x, axis, position, 1);
  return build_squeeze(b, row, axis_bit(axis));
}

Value *build_flip(Builder *b, Value *x, int axis) {
  expect_axis(b->graph->cx, x, axis);
  return build_along(b, x, axis, extent_sub(x->shape.dims[axis], 1), -1, x->shape.dims[axis]);
}

Value *build_broadcast(Builder *b, Value *x, Shape shape) {
  x = build_conform(b, x, shape);
  return shape_equal(x->shape, shape)
             ? x
             : build_one(b, PRIM_BROADCAST, (Attributes){.shape = shape}, VALUES(x));
}

static Value *build_operation(Builder *b, ScalarOp op, DType type, Values operands) {
  Context *cx = b->graph->cx;
  if (scalar_op_info(op)->arity != operands.count)
    fail(cx, "the operation %s cannot take %d operands", scalar_op_info(op)->name, operands.count);
  Expression map = {NEW_ARRAY(cx, Term, operands.count + 1), operands.count + 1};
  Term *result = &map.items[operands.count];
  *result = (Term){op, scalar_op_info(op)->yields_bool ? TYPE_BOOL : type};
  for (int i = 0; i < operands.count; i++) {
    map.items[i] = (Term){OP_INPUT, operands.items[i]->type, {i}};
    result->operands[i] = i;
  }
  return build_one(b, PRIM_MAP, (Attributes){.map = map}, build_conform_all(b, operands, 0));
}

Value *build_unary(Builder *b, ScalarOp op, Value *x) {
  return build_operation(b, op, x->type, VALUES(x));
}
Value *build_binary(Builder *b, ScalarOp op, Value *x, Value *y) {
  return build_operation(b, op, x->type, VALUES(x, y));
}
Value *build_ternary(Builder *b, ScalarOp op, Value *x, Value *y, Value *z) {
  return build_operation(b, op, y->type, VALUES(x, y, z));
}
Value *build_with_number(Builder *b, ScalarOp op, Value *x, double y) {
  return build_binary(b, op, x, build_number(b, x->type, y));
}
Value *build_cast(Builder *b, Value *x, DType type) {
  return x->type == type ? x : build_operation(b, OP_CAST, type, VALUES(x));
}
Value *build_bitcast(Builder *b, Value *x, DType type) {
  return x->type == type ? x : build_operation(b, OP_BITCAST, type, VALUES(x));
}

Value *build_activation(Builder *b, Activation activation, Value *x) {
  switch (scalar_op_info(activation.op)->arity) {
  case 0: return x;
  case 1: return build_unary(b, activation.op, x);
  case 2: return build_with_number(b, activation.op, x, activation.alpha);
  default: {
    Value *alpha = build_number(b, x->type, activation.alpha);
    return build_ternary(b, activation.op, x, alpha, build_number(b, x->type, activation.beta));
  }
  }
}

Value *build_reduce(Builder *b, ScalarOp combine, Value *x, Axes axes) {
  if (!(axes >> x->shape.rank) && shape_count_of(x->shape, axes) == 1) return x;
  Attributes as = {.reduce = {.combine = combine, .axes = axes}};
  expression_add(b->graph->cx, &as.reduce.expression, (Term){OP_INPUT, x->type});
  return build_one(b, PRIM_REDUCE, as, VALUES(x));
}

// A half-precision sum, or its count, would overflow long before the mean does.
Value *build_mean(Builder *b, Value *x, Axes axes) {
  Value *sum =
      build_reduce(b, OP_ADD, dtype_is_half(x->type) ? build_cast(b, x, TYPE_F32) : x, axes);
  Value *count = build_extent(b, sum->type, shape_count_of(x->shape, axes));
  return build_cast(b, build_binary(b, OP_DIV, sum, count), x->type);
}

Value *build_scan(Builder *b, ScalarOp combine, Value *x, int axis) {
  return build_one(b, PRIM_SCAN, (Attributes){.along = {axis, combine}}, VALUES(x));
}

Value *build_sort(Builder *b, Value *x, int axis, Extent count, bool descending) {
  return build_one(b, PRIM_SORT,
                   (Attributes){.along = {axis, .count = count, .descending = descending}},
                   VALUES(x));
}

// Parts do not broadcast, so an extent of 1 counts like any other.
static Values build_conform_parts(Builder *b, Values parts, int axis) {
  Shape common = parts.items[0]->shape;
  for (int i = 1; i < parts.count; i++) {
    if (parts.items[i]->shape.rank != common.rank) return parts;
    for (int k = 0; k < common.rank; k++)
      common.dims[k] = extent_preferred(common.dims[k], parts.items[i]->shape.dims[k]);
  }
  Values conformed = {0};
  for (int i = 0; i < parts.count; i++) {
    Value *part = parts.items[i];
    for (int k = 0; k < common.rank; k++)
      if (k != axis) part = build_conform_axis(b, part, k, common.dims[k]);
    PUSH(b->graph->cx, &conformed, part);
  }
  return conformed;
}

Value *build_concat(Builder *b, Values parts, int axis) {
  Context *cx = b->graph->cx;
  if (parts.count == 0) fail(cx, "there is nothing to concatenate");
  const Attributes as = {.along = {axis}};
  expect_axis(cx, parts.items[0], axis);
  parts = build_conform_parts(b, parts, axis);
  Signature checked = {0};
  concat_descriptor.infer(cx, &(Node){.as = as, .inputs = parts}, &checked);
  Values filled = {0};
  for (int i = 0; i < parts.count; i++)
    if (parts.items[i]->shape.dims[axis] != 0) PUSH(cx, &filled, parts.items[i]);
  if (filled.count <= 1) return filled.count ? filled.items[0] : parts.items[0];
  return build_one(b, PRIM_CONCAT, as, filled);
}

Value *build_stack(Builder *b, Values parts, int axis) {
  Values rows = {0};
  for (int i = 0; i < parts.count; i++)
    PUSH(b->graph->cx, &rows, build_unsqueeze(b, parts.items[i], axis));
  return build_concat(b, rows, axis);
}

static Values followed_by(Context *cx, Values head, Values tail) {
  for (int i = 0; i < tail.count; i++) PUSH(cx, &head, tail.items[i]);
  return head;
}

Value *build_gather(Builder *b, Value *data, int axis, Values indices) {
  return build_one(b, PRIM_GATHER, (Attributes){.along = {axis}},
                   followed_by(b->graph->cx, VALUES(data), build_conform_all(b, indices, 0)));
}

Value *build_scatter(Builder *b, ScalarOp combine, Value *data, int axis, Values indices,
                     Value *updates) {
  Context *cx = b->graph->cx;
  Node scatter = {.primitive = PRIM_SCATTER,
                  .as.along = {axis, combine},
                  .inputs =
                      followed_by(cx, VALUES(data, updates), build_conform_all(b, indices, 0))};
  scatter.inputs.items[1] = build_conform(b, updates, node_indexing(cx, &scatter).domain);
  return build_one(b, PRIM_SCATTER, scatter.as, scatter.inputs);
}

Value *build_matmul(Builder *b, Value *x, Value *y) {
  if (x->shape.rank >= 2 && y->shape.rank >= 2) {
    const int x_axis = x->shape.rank - 1, y_axis = y->shape.rank - 2;
    const Extent depth = extent_preferred(x->shape.dims[x_axis], y->shape.dims[y_axis]);
    x = build_conform_axis(b, x, x_axis, depth);
    y = build_conform_axis(b, y, y_axis, depth);
  }
  return build_one(b, PRIM_MATMUL, (Attributes){0},
                   build_conform_all(b, VALUES(x, y), axes_between(0, 2)));
}

Value *build_conv(Builder *b, ConvAttributes conv, Value *x, Value *weights, Value *bias) {
  return build_one(b, PRIM_CONV, (Attributes){.conv = conv}, VALUES(x, weights, bias));
}

Value *build_pool(Builder *b, PoolAttributes pool, Value *x) {
  return build_one(b, PRIM_POOL, (Attributes){.pool = pool}, VALUES(x));
}

Value *build_pad(Builder *b, Value *x, Shape before, Shape after, Value *fill) {
  const Shape none = shape_filled(x->shape.rank, 0);
  if (shape_equal(before, none) && shape_equal(after, none)) return x;
  if (shape_count(fill->shape) == 1) fill = build_reshape(b, fill, SCALAR_SHAPE);
  return build_one(b, PRIM_PAD, (Attributes){.pad = {before, after}}, VALUES(x, fill));
}

Value *build_batch_norm(Builder *b, Values x_scale_shift_mean_variance, double epsilon) {
  return build_one(b, PRIM_BATCH_NORM, (Attributes){.batch_norm = {epsilon}},
                   x_scale_shift_mean_variance);
}

Value *build_softmax(Builder *b, Value *x, int axis, bool logarithm) {
  return build_one(b, PRIM_SOFTMAX, (Attributes){.along = {axis, .logarithm = logarithm}},
                   VALUES(x));
}

Value *build_normalize(Builder *b, NormalizeAttributes how, Value *x, Value *scale, Value *shift) {
  return build_one(b, PRIM_NORMALIZE, (Attributes){.normalize = how}, VALUES(x, scale, shift));
}

Value *build_attention(Builder *b, AttentionAttributes how, Value *q, Value *k, Value *v,
                       Value *mask) {
  return build_one(b, PRIM_ATTENTION, (Attributes){.attention = how}, VALUES(q, k, v, mask));
}

Values build_recurrent(Builder *b, RecurrentAttributes how, Values inputs) {
  return build_node(b, PRIM_RECURRENT, &(Attributes){.recurrent = how}, inputs);
}

Value *build_slide(Builder *b, Value *x, Band band) {
  return build_one(b, PRIM_SLIDE, (Attributes){.band = band}, VALUES(x));
}

Value *build_blank(Builder *b, DType type, Shape shape, Shape order) {
  return build_one(b, PRIM_BLANK, (Attributes){.blank = {type, shape, order}}, (Values){0});
}

Value *build_update(Builder *b, Value *whole, Value *part, Band band) {
  return build_one(b, PRIM_UPDATE, (Attributes){.band = band}, VALUES(whole, part));
}

void build_check(Builder *b, Value *condition, const char *message) {
  double truth;
  if (shape_count(condition->shape) == 0 || (value_is_number(condition, &truth) && truth != 0))
    return;
  build_node(b, PRIM_CHECK, &(Attributes){.message = message}, VALUES(condition));
}

void build_yield(Builder *b, Values results) {
  build_node(b, PRIM_YIELD, &(Attributes){0}, results);
}
