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

// A slice that takes some columns of a product with weights becomes a narrower product.
static bool split_projection(const Sequence *s, const Value *operand) {
  while (value_lender(operand) && operand->producer->primitive != PRIM_SLICE)
    operand = value_lender(operand);
  const Value *root = value_root(operand);
  if (operand == root || !has_constant_weights(root->producer)) return false;
  Value *sliced = value_lender(operand);
  const SliceAttributes *slice = &operand->producer->as.slice;
  for (int axis = 0; axis < sliced->shape.rank; axis++) {
    const Range range = {slice->starts.dims[axis],
                         extent_add(slice->starts.dims[axis], slice->extents.dims[axis])};
    if (!shape_equal(operand->shape, shape_with(sliced->shape, axis, range_length(range))) ||
        extent_varies(range.first) || extent_varies(range.end) ||
        !shape_equal(slice->steps, shape_filled(sliced->shape.rank, 1)) ||
        link_trace(s, sliced, (Reach){axis, 1, 1}).axis != root->shape.rank - 1)
      continue;
    Builder b = builder_at(s->graph, root->producer, "tile");
    value_replace((Value *)operand, take_columns(&b, root->producer, sliced, axis, range));
    return true;
  }
  return false;
}

bool split_projections(Graph *graph, const Target *target) {
  const Sequence s = sequence_new(graph, target);
  bool changed = false;
  for (int i = 0; i < s.tasks.count; i++) {
    const Node *node = s.tasks.items[i].node;
    for (int slot = ATTENTION_Q; node->primitive == PRIM_ATTENTION && slot <= ATTENTION_V; slot++)
      changed |= split_projection(&s, node_input(node, slot));
  }
  settle_views(graph);
  return changed;
}
