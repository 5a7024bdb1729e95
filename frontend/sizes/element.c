// Finds where an element comes from.
#include "frontend/sizes/element.h"

#include "ir/descriptor.h"

#include <string.h>

// Following an element into a large tensor would tell nothing, and might make a copy of it.
static bool is_small(const Value *value) {
  return !shape_varies(value->shape) && shape_largest_count(value->shape) <= MAX_SIZES;
}

static Shape position_of(Element element) {
  Shape position = element.value->shape;
  for (int axis = position.rank - 1; axis >= 0; axis--) {
    const int64_t extent = shape_number(&element.value->shape, axis);
    position.dims[axis] = element.index % extent;
    element.index /= extent;
  }
  return position;
}

static Element element_at(Value *value, const Layout *layout, Shape position) {
  return (Element){value, layout_locate(layout, &position)};
}

static bool through_view(const Node *node, Element *element) {
  Value *x = node_input(node, 0);
  const Layout dense = layout_row_major(x->shape);
  Layout seen;
  if (!is_small(x) || !view_apply(node, &dense, &seen) || layout_varies(&seen)) return false;
  *element = element_at(x, &seen, position_of(*element));
  return true;
}

static bool through_concat(const Node *node, Element *element) {
  const int axis = node->as.along.axis;
  const Shape position = position_of(*element);
  int64_t along = shape_number(&position, axis);
  for (int slot = 0; is_small(node_input(node, slot)); slot++) {
    Value *part = node_input(node, slot);
    const Layout dense = layout_row_major(part->shape);
    if (along < shape_number(&part->shape, axis)) {
      *element = element_at(part, &dense, shape_with(position, axis, along));
      return true;
    }
    along -= shape_number(&part->shape, axis);
  }
  return false;
}

static bool through_gather(const Node *node, Element *element) {
  Value *list = node_input(node, 0);
  const Tensor *indices = node_input(node, 1)->constant;
  if (list->shape.rank != 1 || !is_small(list) || !indices) return false;
  const int64_t length = shape_number(&list->shape, 0);
  const int64_t index = tensor_get_int(indices, element->index);
  if (index < -length || index >= length) return false;
  *element = (Element){list, index < 0 ? index + length : index};
  return true;
}

static bool through_widening(const Node *node, Element *element) {
  Value *x = node_input(node, 0);
  if (x->type != TYPE_I32 || element->value->type != TYPE_I64) return false;
  element->value = x;
  return true;
}

static bool step_back(Element *element) {
  const Node *node = element->value->producer;
  if (!node) return false;
  if (primitive_is_view(node->primitive)) return through_view(node, element);
  if (node->primitive == PRIM_CONCAT) return through_concat(node, element);
  if (node->primitive == PRIM_GATHER) return through_gather(node, element);
  return node_scalar_op(node) == OP_CAST && through_widening(node, element);
}

Element element_source(Element element) {
  while (step_back(&element)) {
  }
  return element;
}

ScalarOp element_operation(Element element, Element out_operands[3]) {
  const Node *node = element.value->producer;
  if (!node_scalar_op(node) || !is_small(element.value)) return OP_NONE;
  for (int slot = 0; slot < node->inputs.count; slot++) {
    Value *x = node_input(node, slot);
    const Layout dense = layout_row_major(x->shape);
    const Layout spread = layout_broadcast(&dense, element.value->shape);
    out_operands[slot] = element_source(element_at(x, &spread, position_of(element)));
  }
  return node_scalar_op(node);
}

static const char *attributes_text(Context *cx, const Node *node) {
  Text text = text_new(cx);
  if (node_descriptor(node)->print) node_descriptor(node)->print(node, &text);
  return text_string(&text);
}

// Exporters write x[mask] and y[mask] with a NonZero each, and both counts are one size.
static bool values_same(Inquiry *inquiry, const Value *a, const Value *b) {
  if (a == b) return true;
  if (!a || !b || !tensors_alike(a, b) || --inquiry->steps_left < 0) return false;
  if (a->constant && b->constant) return tensor_equal(a->constant, b->constant);
  const Node *left = a->producer, *right = b->producer;
  if (!left || !right || left->primitive != right->primitive ||
      left->inputs.count != right->inputs.count ||
      !(node_descriptor(left)->merges_repeats || left->primitive == PRIM_SCAN))
    return false;
  for (int slot = 0; slot < left->inputs.count; slot++)
    if (!values_same(inquiry, node_input(left, slot), node_input(right, slot))) return false;
  Context *cx = inquiry->call->cx;
  return strcmp(attributes_text(cx, left), attributes_text(cx, right)) == 0;
}

bool elements_same(Inquiry *inquiry, Element a, Element b) {
  Context *cx = inquiry->call->cx;
  if (a.value == b.value && a.index == b.index) return true;
  if (a.value->type != b.value->type || --inquiry->steps_left < 0) return false;
  if (a.value->constant && b.value->constant)
    return tensor_get(a.value->constant, a.index).u == tensor_get(b.value->constant, b.index).u;
  const Extent *left = value_extents(cx, a.value), *right = value_extents(cx, b.value);
  if (left || right) return left && right && left[a.index] == right[b.index];

  Element x[3], y[3];
  const ScalarOp op = element_operation(a, x);
  if (op == OP_NONE) return a.index == b.index && values_same(inquiry, a.value, b.value);
  if (op != element_operation(b, y)) return false;
  for (int i = 0; i < scalar_op_info(op)->arity; i++)
    if (!elements_same(inquiry, x[i], y[i])) return false;
  return true;
}

Value *build_element(Builder *b, Element element) {
  Value *x = element.value;
  if (shape_count(x->shape) != 1)
    x = build_narrow(b, build_reshape(b, x, SHAPE(shape_count(x->shape))), 0, element.index, 1);
  return build_cast(b, build_reshape(b, x, SCALAR_SHAPE), TYPE_I64);
}
