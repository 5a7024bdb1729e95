#include "passes/rewrite/precision_roles.h"

#include "ir/descriptor.h"

enum { SHALLOW = 4 }; // terms: enough for homogeneous coordinates

bool is_table_lookup(const Node *node) {
  const Descriptor *d = node_descriptor(node);
  return d->first_index_slot == 1 && value_at_largest(node_input(node, 0));
}

Role precision_role(const Node *node) {
  const Descriptor *d = node_descriptor(node);
  if (node->regions[0] || node->outputs.count == 0 || node->inputs.count == 0) return ROLE_BOUNDARY;
  if (d->has_expression) return ROLE_EXPRESSION;
  if (d->product || is_table_lookup(node)) return ROLE_LAYER;
  const bool only_picks = d->only_picks || (d->combination && d->combination(node).op == OP_MAX);
  return d->view || d->moved_inputs || d->updates_input || only_picks ? ROLE_MOVE : ROLE_ROW;
}

bool is_shallow_product(const Node *node) {
  if (node->primitive != PRIM_MATMUL) return false;
  const Shape a = node_input(node, MATMUL_A)->shape;
  return extent_largest(a.dims[a.rank - 1]) <= SHALLOW;
}

static const Value *behind_views(const Value *value) {
  while (value->producer && node_descriptor(value->producer)->view)
    value = node_input(value->producer, 0);
  return value;
}

bool is_self_product(const Node *node) {
  return node->primitive == PRIM_MATMUL &&
         behind_views(node_input(node, MATMUL_A)) == behind_views(node_input(node, MATMUL_B));
}
