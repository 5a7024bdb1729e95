#include "ir/descriptor.h"

static void print_recurrent(const Node *node, Text *out) {
  static const char *const cells[] = {[CELL_RNN] = "rnn", [CELL_GRU] = "gru", [CELL_LSTM] = "lstm"};
  text_print(out, " %s%s", cells[node->as.recurrent.cell],
             node->as.recurrent.reverse ? " reverse" : "");
}

static int64_t recurrent_depth(const Node *node) {
  return shape_count(node_input(node, RECURRENT_R)->shape);
}

static const Descriptor recurrent_descriptor = {"recurrent",
                                                RECURRENT_INPUTS,
                                                1,
                                                recurrent_infer,
                                                .decompose = recurrent_decompose,
                                                .print = print_recurrent,
                                                .depth = recurrent_depth};

static const Descriptor *const descriptors[PRIM_LIMIT] = {
    [PRIM_RESHAPE] = &reshape_descriptor,
    [PRIM_TRANSPOSE] = &transpose_descriptor,
    [PRIM_SLICE] = &slice_descriptor,
    [PRIM_SLIDE] = &slide_descriptor,
    [PRIM_BROADCAST] = &broadcast_descriptor,
    [PRIM_MAP] = &map_descriptor,
    [PRIM_REDUCE] = &reduce_descriptor,
    [PRIM_SCAN] = &scan_descriptor,
    [PRIM_SORT] = &sort_descriptor,
    [PRIM_CONCAT] = &concat_descriptor,
    [PRIM_BLANK] = &blank_descriptor,
    [PRIM_UPDATE] = &update_descriptor,
    [PRIM_GATHER] = &gather_descriptor,
    [PRIM_SCATTER] = &scatter_descriptor,
    [PRIM_MATMUL] = &matmul_descriptor,
    [PRIM_CONV] = &conv_descriptor,
    [PRIM_POOL] = &pool_descriptor,
    [PRIM_PAD] = &pad_descriptor,
    [PRIM_BATCH_NORM] = &batch_norm_descriptor,
    [PRIM_SOFTMAX] = &softmax_descriptor,
    [PRIM_NORMALIZE] = &normalize_descriptor,
    [PRIM_ATTENTION] = &attention_descriptor,
    [PRIM_RECURRENT] = &recurrent_descriptor,
    [PRIM_CHECK] = &check_descriptor,
    [PRIM_IF] = &if_descriptor,
    [PRIM_LOOP] = &loop_descriptor,
    [PRIM_YIELD] = &yield_descriptor,
};

const Descriptor *descriptor_of(Primitive primitive) { return descriptors[primitive]; }
const char *primitive_name(Primitive primitive) { return descriptors[primitive]->name; }

void signature_add(Context *cx, Signature *out, DType type, Shape shape) {
  shape_check(cx, shape);
  PUSH(cx, out, (ValueType){type, shape});
}

void expect_type(Context *cx, const Value *value, DType type, const char *role) {
  if (value && value->type != type)
    fail(cx, "%s is %s, and must be %s", role, dtype_name(value->type), dtype_name(type));
}

void expect_float(Context *cx, const Value *value, const char *role) {
  if (value && !dtype_is_float(value->type))
    fail(cx, "%s is %s, and must be of a floating-point type", role, dtype_name(value->type));
}

void expect_shape(Context *cx, const Value *value, DType type, Shape shape, const char *role) {
  expect_type(cx, value, type, role);
  if (value && !shape_equal(value->shape, shape))
    fail(cx, "%s has shape %s, and must have %s", role, shape_text(cx, value->shape),
         shape_text(cx, shape));
}

void expect_broadcast(Context *cx, const Value *value, Shape shape, const char *role) {
  if (value && !shape_broadcasts_to(value->shape, shape))
    fail(cx, "%s has shape %s, which does not broadcast to %s", role, shape_text(cx, value->shape),
         shape_text(cx, shape));
}

void expect_axis(Context *cx, const Value *value, int axis) {
  if (axis < 0 || axis >= value->shape.rank)
    fail(cx, "the shape %s has no axis %d", shape_text(cx, value->shape), axis);
}

Values values_of_one(Context *cx, Value *value) {
  Values values = {0};
  PUSH(cx, &values, value);
  return values;
}

Scalar *tensor_to_scalars(Context *cx, const Tensor *tensor) {
  const int64_t count = tensor_count(tensor);
  Scalar *scalars = NEW_ARRAY(cx, Scalar, count);
  const Tensor *dense = tensor_dense(cx, tensor);
  for (int64_t i = 0; i < count; i++)
    scalars[i] = scalar_load(dense->type, tensor_address(dense, i));
  return scalars;
}

void tensor_from_scalars(const Tensor *tensor, const Scalar *scalars) {
  const int64_t count = tensor_count(tensor);
  for (int64_t i = 0; i < count; i++)
    scalar_store(tensor->type, tensor_address(tensor, i), scalars[i]);
}

DType accumulator_type(DType type) { return dtype_is_float(type) ? TYPE_F64 : type; }
