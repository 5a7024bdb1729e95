#include "ir/descriptor.h"

static const Descriptor *const descriptors[PRIM_LIMIT] = {
#define PRIMITIVE(NAME, name) &name##_descriptor,
#include "ir/primitives/list.def"
#undef PRIMITIVE
};

const Descriptor *descriptor_of(Primitive primitive) { return descriptors[primitive]; }
const char *primitive_name(Primitive primitive) { return descriptors[primitive]->name; }
bool primitive_is_view(Primitive primitive) { return descriptors[primitive]->view != NULL; }

const char *node_fault(Context *cx, const Node *node) {
  return node_descriptor(node)->fault ? node_descriptor(node)->fault(cx, node) : NULL;
}

bool view_apply(const Node *view, const Layout *input, Layout *out) {
  return node_descriptor(view)->view(&view->as, input, out);
}

bool view_unapply(const Node *view, const Layout *wanted, Layout *out) {
  const Attributes inverse = node_descriptor(view)->invert(view);
  return node_descriptor(view)->view(&inverse, wanted, out);
}

Value *build_view_inverse(Builder *b, const Node *view, Value *y) {
  const Attributes inverse = node_descriptor(view)->invert(view);
  return build_node(b, view->primitive, &inverse, VALUES(y)).items[0];
}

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

Axes axis_attributes_mixed(const Node *node, int slot) {
  (void)slot;
  return axis_bit(node->as.along.axis);
}

void axis_attributes_print(const Node *node, Text *out) {
  const AxisAttributes *along = &node->as.along;
  text_print(out, " axis=%d%s%s", along->axis, along->descending ? " descending" : "",
             along->logarithm ? " logarithm" : "");
  if (along->combine) text_print(out, " by=%s", scalar_op_info(along->combine)->name);
}

Value *build_widened(Builder *b, Value *x) {
  return dtype_is_half(x->type) ? build_cast(b, x, TYPE_F32) : x;
}

Values build_narrowed_result(Builder *b, const Node *node, Value *result) {
  return values_of_one(b->graph->cx, build_cast(b, result, node_output(node, 0)->type));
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
