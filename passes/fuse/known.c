#include "passes/fuse/known.h"

#include "ir/descriptor.h"

enum { MAX_HOPS = 6 };

bool value_is_trained(const Graph *graph, const Value *value) {
  const GraphState *state = graph_state_of_value(graph, value);
  return state && state->role == STATE_WEIGHT;
}

double number_of(const Value *value) {
  return tensor_get_float(value_at_largest(value)->constant, 0);
}

static bool is_made_of_sizes(const Value *value, int hops) {
  const Node *node = value->producer;
  if (!node) return value->constant != NULL;
  if (node->primitive == PRIM_SIZES) return true;
  if (hops == MAX_HOPS || (!node_descriptor(node)->elementwise && !node_descriptor(node)->view))
    return false;
  for (int slot = 0; slot < node->inputs.count; slot++)
    if (!is_made_of_sizes(node_input(node, slot), hops + 1)) return false;
  return true;
}

bool value_follows_sizes(const Value *value) {
  return !value->constant && shape_count(value->shape) == 1 && is_made_of_sizes(value, 0);
}

bool value_is_size(const Value *value, bool inverted, Extent *out) {
  const Node *node = value->producer;
  if (!node || shape_count(value->shape) != 1) return false;
  if (node->primitive == PRIM_SIZES) {
    *out = *(const Extent *)node->as.sizes.extents->data;
    return !inverted;
  }
  const ScalarOp op = node_scalar_op(node);
  double numerator;
  if (node->primitive == PRIM_RESHAPE || (op == OP_CAST && dtype_is_float(value->type)))
    return value_is_size(node_input(node, 0), inverted, out);
  const bool inverts =
      op == OP_RECIPROCAL ||
      (op == OP_DIV && value_is_number(node_input(node, 0), &numerator) && numerator == 1);
  return inverted && inverts && dtype_is_float(value->type) &&
         value_is_size(node_input(node, node->inputs.count - 1), false, out);
}
