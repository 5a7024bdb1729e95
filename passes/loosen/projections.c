// One product often makes attention's queries, keys and values side by side. A head is then three
// ranges of its columns, which no band is. So it becomes a product for each.
#include "passes/loosen/loosen.h"

// Through the views, down to the product's own operands.
static Value *take_columns(Builder *b, void *product, Value *value, int axis, Range range) {
  const bool is_on_the_way = value_root(value)->producer == product;
  return is_on_the_way ? build_piece(b, value->producer, axis, range, take_columns, product)
                       : build_narrow(b, value, axis, range.first, range_length(range));
}

static bool has_constant_weights(const Node *node) {
  return node && (node->primitive == PRIM_MATMUL || node->primitive == PRIM_NARROW_MATMUL) &&
         node_input(node, MATMUL_B)->constant;
}

// A slice that takes some columns of a product with weights becomes a slice of a narrower product.
static bool split_at_slice(const Sequence *s, Node *slice, Node *product) {
  Value *sliced = node_input(slice, 0);
  const SliceAttributes *taken = &slice->as.slice;
  for (int axis = 0; axis < sliced->shape.rank; axis++) {
    const Extent first = taken->starts.dims[axis];
    const Range range = {first, extent_add(first, taken->extents.dims[axis])};
    if (range_length(range) == sliced->shape.dims[axis] || taken->steps.dims[axis] != 1 ||
        extent_varies(range.first) || extent_varies(range.end) ||
        link_trace(s, sliced, reach_same(axis)).axis != node_output(product, 0)->shape.rank - 1)
      continue;
    Builder b = builder_at(s->graph, product, "tile");
    Value *columns = take_columns(&b, product, sliced, axis, range);
    b.before = slice;
    value_replace(
        node_output(slice, 0),
        build_slice(&b, columns, shape_with(taken->starts, axis, 0), taken->steps, taken->extents));
    return true;
  }
  return false;
}

// The sequence does not know the nodes from `first_new` on, which come of splitting anyway.
static bool split_projection(const Sequence *s, const Value *operand, int first_new) {
  Node *product = value_root(operand)->producer;
  if (!has_constant_weights(product) || product->id >= first_new) return false;
  for (; value_lender(operand); operand = value_lender(operand))
    if (operand->producer->primitive == PRIM_SLICE && split_at_slice(s, operand->producer, product))
      return true;
  return false;
}

bool split_projections(Graph *graph, const Target *target) {
  const Sequence s = sequence_new(graph, target);
  const int first_new = graph->node_count;
  bool changed = false;
  for (int i = 0; i < s.tasks.count; i++) {
    const Node *node = s.tasks.items[i].node;
    for (int slot = ATTENTION_Q; node->primitive == PRIM_ATTENTION && slot <= ATTENTION_V; slot++)
      changed |= split_projection(&s, node_input(node, slot), first_new);
  }
  settle_views(graph);
  return changed;
}
