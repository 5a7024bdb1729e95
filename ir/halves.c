// Folds a model's half-precision arithmetic in float32. The constant is the result rounded once,
// and it keeps the result itself for the next fold, and for readers that need its range or digits.
#include "ir/halves.h"

#include "ir/descriptor.h"
#include "ir/evaluate.h"

enum { MAX_UNROUNDED = 1 << 23 }; // elements: a table of angles, but no large weights

static bool is_widened_half(const Value *value) {
  return node_scalar_op(value->producer) == OP_CAST &&
         dtype_is_half(node_input(value->producer, 0)->type);
}

// Converters to float16 leave Min and Max in float32, between casts that can round nothing.
static bool is_picked_half(const Value *value) {
  const ScalarOp op = node_scalar_op(value->producer);
  if (op != OP_MIN && op != OP_MAX) return false;
  const Value *a = node_input(value->producer, 0), *b = node_input(value->producer, 1);
  return (a->constant || is_widened_half(a)) && (b->constant || is_widened_half(b));
}

bool is_rounded_on_purpose(const Value *value) {
  const ScalarOp op = node_scalar_op(value->producer);
  if (!dtype_is_half(value->type) || (op != OP_CAST && op != OP_BITCAST)) return false;
  const Value *source = node_input(value->producer, 0);
  return op == OP_BITCAST ||
         (dtype_is_float(source->type) && source->name && !is_picked_half(source));
}

Attributes attributes_in_float32(Context *cx, const Node *node) {
  Attributes as = node->as;
  if (!node_descriptor(node)->has_expression) return as;
  Expression *wide = node_descriptor(node)->elementwise ? &as.map : &as.reduce.expression;
  *wide = (Expression){0};
  for (int t = 0; t < node_expression(node)->count; t++) {
    Term term = node_expression(node)->items[t];
    if (dtype_is_half(term.type)) term.type = TYPE_F32;
    expression_add(cx, wide, term);
  }
  return as;
}

static bool is_small(const Value *constant) {
  return !constant || tensor_stored_count(constant->constant) <= MAX_UNROUNDED;
}

bool folds_in_float32(const Node *node) {
  const Descriptor *d = node_descriptor(node);
  const Value *output = node_output(node, 0);
  if (node->rule || node->outputs.count != 1 ||
      shape_largest_count(output->shape) > MAX_UNROUNDED || node_scalar_op(node) == OP_BITCAST ||
      is_rounded_on_purpose(output))
    return false;
  bool reads_unrounded = false;
  for (int slot = 0; slot < node->inputs.count; slot++) {
    if (!is_small(node_input(node, slot))) return false;
    reads_unrounded |= node_input(node, slot) && node_input(node, slot)->unrounded;
  }
  return reads_unrounded || (dtype_is_half(output->type) && !d->view && !d->moved_inputs);
}

static Value *in_float32(Context *cx, const Value *value) {
  if (!value) return NULL;
  Value *wide = pool_copy(cx, value, 1, sizeof *value);
  if (!dtype_is_half(value->type)) return wide;
  wide->type = TYPE_F32;
  if (value->constant)
    wide->constant =
        value->unrounded ? value->unrounded : tensor_convert(cx, value->constant, TYPE_F32);
  return wide;
}

Value *fold_in_float32(Builder *b, const Node *node) {
  Context *cx = b->graph->cx;
  Node twin = *node;
  twin.as = attributes_in_float32(cx, node);
  twin.inputs = twin.outputs = (Values){0};
  Tensors inputs = {0};
  for (int slot = 0; slot < node->inputs.count; slot++) {
    Value *input = in_float32(cx, node_input(node, slot));
    PUSH(cx, &twin.inputs, input);
    PUSH(cx, &inputs, input ? input->constant : NULL);
  }
  PUSH(cx, &twin.outputs, in_float32(cx, node_output(node, 0)));
  const Tensor *result = evaluate_node(cx, &twin, inputs).items[0];
  Value *constant = build_constant(b, tensor_convert(cx, result, node_output(node, 0)->type));
  if (dtype_is_half(constant->type)) constant->unrounded = result;
  return constant;
}
