// Does a model's arithmetic on shapes at compile time. A node whose inputs are small integer
// constants and `sizes` nodes becomes a `sizes` node itself, or a constant once nothing in it
// varies.
#include "ir/descriptor.h"
#include "ir/evaluate.h"
#include "ir/fold.h"

static bool holds(DType type, Extent e) {
  const int64_t limit = type == TYPE_I32 ? INT32_MAX : (int64_t)1 << 62;
  return type == TYPE_BOOL ? e == 0 || e == 1 : extent_magnitude(e) <= limit;
}

static bool decide(bool always, bool never, Extent *out) {
  *out = always;
  return always || never;
}

// Integer division rounds towards zero, so the dividend's sign must be known.
static bool divide(Extent a, Extent b, Extent *out) {
  if (!extent_below(0, b)) return false;
  if (extent_divides(b, a, out)) return true;
  const bool negative = extent_at_most(a, 0);
  *out = negative ? extent_negate(extent_div(extent_negate(a), b)) : extent_div(a, b);
  return negative || extent_at_most(0, a);
}

// False where no formula gives the result.
static bool apply(ScalarOp op, const Extent *x, Extent *out) {
  switch (op) {
  case OP_CAST: *out = x[0]; return true;
  case OP_ADD: *out = extent_add(x[0], x[1]); return true;
  case OP_SUB: *out = extent_sub(x[0], x[1]); return true;
  case OP_MUL: *out = extent_mul(x[0], x[1]); return true;
  case OP_NEG: *out = extent_negate(x[0]); return true;
  case OP_MIN: *out = extent_min(x[0], x[1]); return true;
  case OP_MAX: *out = extent_max(x[0], x[1]); return true;
  case OP_RELU: *out = extent_max(x[0], 0); return true;
  case OP_ABS: *out = extent_max(x[0], extent_negate(x[0])); return true;
  case OP_CLAMP: *out = extent_clamp(x[0], x[1], x[2]); return true;
  case OP_SELECT: *out = x[0] ? x[1] : x[2]; return true;
  case OP_DIV: return divide(x[0], x[1], out);
  case OP_MOD:
    if (!extent_below(0, x[1])) return false;
    *out = extent_mod(x[0], x[1]);
    return true;
  case OP_REM:
    if (!divide(x[0], x[1], out)) return false;
    *out = extent_sub(x[0], extent_mul(*out, x[1]));
    return true;
  case OP_EQUAL: return decide(extent_same(x[0], x[1]), extent_differs(x[0], x[1]), out);
  case OP_LESS: return decide(extent_below(x[0], x[1]), extent_at_most(x[1], x[0]), out);
  case OP_LESS_EQUAL: return decide(extent_at_most(x[0], x[1]), extent_below(x[1], x[0]), out);
  default: return false;
  }
}

static Extent *element_of(const Tensor *tensor, const Shape *domain, const Shape *index) {
  const Layout spread = layout_broadcast(&tensor->layout, *domain);
  return tensor_address(tensor, layout_locate(&spread, index));
}

static const Tensor *map_sizes(Context *cx, const Node *node, Tensors inputs) {
  const Tensor *result = tensor_new(cx, TYPE_I64, node_output(node, 0)->shape);
  const Shape *domain = &result->layout.shape;
  FOR_EACH_INDEX (at, *domain) {
    Extent operands[3] = {0};
    for (int i = 0; i < inputs.count; i++) operands[i] = *element_of(inputs.items[i], domain, &at);
    if (!apply(node_scalar_op(node), operands, element_of(result, domain, &at))) return NULL;
  }
  return result;
}

static const Tensor *reduce_sizes(Context *cx, const Node *node, const Tensor *input) {
  const Tensor *result = tensor_new(cx, TYPE_I64, node_output(node, 0)->shape);
  const Shape *domain = &input->layout.shape;
  FOR_EACH_INDEX (at, *domain) {
    Extent *total = element_of(result, domain, &at);
    const Extent operands[3] = {*total, *element_of(input, domain, &at)};
    bool is_first = true;
    for (int axis = 0; axis < at.rank; axis++)
      is_first &= at.dims[axis] == 0 || !axes_have(node->as.reduce.axes, axis);
    if (is_first)
      *total = operands[1];
    else
      apply(node->as.reduce.combine, operands, total);
  }
  return result;
}

// An Extent is a number to whatever only moves it.
static bool only_moves(const Node *node) {
  const Descriptor *descriptor = node_descriptor(node);
  const int first_index = descriptor->first_index_slot;
  for (int slot = first_index; first_index && slot < node->inputs.count; slot++)
    if (!node_input(node, slot)->constant) return false;
  if (descriptor->follows_trips) return false;
  return descriptor->moved_inputs || (descriptor->updates_input && !node->as.along.combine);
}

static const Tensor *compute(Context *cx, const Node *node, Tensors inputs) {
  if (node_scalar_op(node)) return map_sizes(cx, node, inputs);
  if (node->primitive == PRIM_REDUCE && node_expression(node)->count == 1)
    return reduce_sizes(cx, node, inputs.items[0]);
  return only_moves(node) ? evaluate_node(cx, node, inputs).items[0] : NULL;
}

Value *fold_sizes(Builder *b, const Node *node) {
  Context *cx = b->graph->cx;
  const Value *output = node_output(node, 0);
  if ((output->type != TYPE_I64 && output->type != TYPE_I32 && output->type != TYPE_BOOL) ||
      shape_largest_count(output->shape) > MAX_SIZES || node->inputs.count == 0)
    return NULL;
  Tensors inputs = {0};
  for (int slot = 0; slot < node->inputs.count; slot++) {
    const Value *input = node_input(node, slot);
    const void *extents = input ? value_extents(cx, input) : NULL;
    if (!extents) return NULL;
    PUSH(cx, &inputs, tensor_wrap(cx, TYPE_I64, input->shape, extents));
  }
  const Tensor *result = node_varies(cx, node) ? NULL : compute(cx, node, inputs);
  if (!result) return NULL;
  result = tensor_dense(cx, result);
  for (int64_t i = 0; i < tensor_count(result); i++) {
    const Extent element = ((const Extent *)result->data)[i];
    if (!only_moves(node) && !holds(output->type, element)) return NULL;
  }
  return build_sizes_as(b, output->type, result);
}
