#include "passes/rewrite/settle.h"

#include "ir/descriptor.h"

static const Value *behind_reshapes(const Value *value) {
  while (value->producer && value->producer->primitive == PRIM_RESHAPE)
    value = node_input(value->producer, 0);
  return value;
}

// Whether a single integer is a size no less than `wanted`, or the count that was measured as that.
static bool reaches(Context *cx, const Node *reader, const Value *value, Extent wanted) {
  if (shape_count(value->shape) != 1) return false;
  const Extent *size = value_extents(cx, value);
  if (size) return extent_at_most(wanted, *size);
  const Symbol *symbol = extent_symbol(wanted);
  const Node *measure = symbol ? region_find_measure(reader->parent, symbol) : NULL;
  return measure && behind_reshapes(value) == behind_reshapes(node_input(measure, 0));
}

static bool none_exceeds_its_position(const Tensor *tensor) {
  for (int64_t i = 0; i < tensor_count(tensor); i++)
    if (tensor_get_int(tensor, i) > i) return false;
  return true;
}

Value *settle_full_mask(Builder *b, const Node *node) {
  if (node_scalar_op(node) != OP_LESS) return NULL;
  const Value *positions = node_input(node, 0), *whole = value_at_largest(positions);
  const Shape *shape = &positions->shape;
  if (!whole || positions->type != TYPE_I64 || !shape->rank) return NULL;
  const Extent length = shape->dims[shape->rank - 1];
  if (shape_count(*shape) != length || !reaches(b->graph->cx, node, node_input(node, 1), length) ||
      !none_exceeds_its_position(whole->constant))
    return NULL;
  return build_filled(b, TYPE_BOOL, node_output(node, 0)->shape, 1);
}

Value *settle_known_inputs(Builder *b, const Node *node) {
  if (!node->inputs.count || node->regions[0] || node_descriptor(node)->has_effect ||
      value_at_largest(node_output(node, 0)))
    return NULL;
  for (int slot = 0; slot < node->inputs.count; slot++)
    if (node_input(node, slot) && !value_at_largest(node_input(node, slot))) return NULL;
  Value *again = build_node(b, node->primitive, &node->as, node->inputs).items[0];
  if (value_at_largest(again)) return again;
  node_remove_if_dead(b->graph, again->producer);
  return NULL;
}

static Tensor stored_part(const Tensor *tensor) {
  return (Tensor){tensor->type, layout_unbroadcast(&tensor->layout), tensor->data};
}

// Of the constants with one type, shape and pair of ends, only the latest is remembered.
static Value *earlier_equal(Context *cx, Table *seen, Value *constant) {
  enum { MOST_COMPARED = 1 << 16 };
  const Tensor own = stored_part(constant->constant);
  const int64_t count = tensor_count(&own);
  if (tensor_count(constant->constant) <= 1 || constant->unrounded ||
      count > (own.type == TYPE_I64 ? MOST_COMPARED : 1))
    return constant;
  const char *key = pool_format(cx, "%d%s %llx %llx", own.type, shape_text(cx, constant->shape),
                                (unsigned long long)tensor_get(&own, 0).u,
                                (unsigned long long)tensor_get(&own, count - 1).u);
  Value *known = table_get(seen, key);
  const Tensor other = known ? stored_part(known->constant) : own;
  if (known && tensor_equal(&other, &own)) return known;
  table_set(cx, seen, key, constant);
  return constant;
}

void share_equal_constants(Graph *graph) {
  Table seen = {0};
  const Nodes nodes = graph_nodes(graph);
  for (int i = 0; i < nodes.count; i++) {
    Node *node = nodes.items[i];
    for (int slot = 0; slot < node->inputs.count; slot++) {
      Value *input = node_input(node, slot);
      if (input && input->constant && !node_is_yield(node))
        node_set_input(node, slot, earlier_equal(graph->cx, &seen, input));
    }
  }
}
