// Finds out whether an input holds indices, such as token ids, so that random values for it can be
// both valid and varied. It follows the elements forward through whatever leaves them unchanged.
#include "codegen/tables/tables.h"

#include "ir/descriptor.h"
#include "ir/extent/ceiling.h"

// Casts and selections pass an index on. So do comparisons, in that they harm none.
static bool keeps_indices(const Expression *expression) {
  for (int i = 0; i < expression->count; i++) {
    const Term *term = &expression->items[i];
    bool passes = term->op == OP_INPUT || term->op == OP_CONSTANT || term->op == OP_CAST ||
                  term->op == OP_SELECT;
    if (!passes && term->type != TYPE_BOOL) return false;
  }
  return expression_result(expression)->type != TYPE_BOOL;
}

// The value that carries on the elements of a use, or NULL.
static Value *carrier(const Use *use) {
  const Node *node = use->node;
  if (node_is_loop(node)) return node->regions[0]->parameters.items[use->slot];
  const Descriptor *descriptor = node_descriptor(node);
  bool carries = use->slot < descriptor->moved_inputs ||
                 (descriptor->elementwise && keeps_indices(node_expression(node)));
  return carries ? node_output(node, 0) : NULL;
}

static Extent indexed_extent(const Use *use) {
  const Node *node = use->node;
  const int first = node_descriptor(node)->first_index_slot;
  if (!first || use->slot < first) return 0;
  const Extent extent = node_input(node, 0)->shape.dims[node->as.along.axis + use->slot - first];
  const bool is_known = extent_ceiling(extent) == extent;
  return is_known ? extent : max_i64(extent_least(extent), 1);
}

Extent input_index_limit(const Graph *graph, const Value *input) {
  if (dtype_is_float(input->type)) return 0;
  Context *cx = graph->cx;
  PoolMark mark = pool_mark(cx);
  bool *seen = NEW_ARRAY(cx, bool, graph->value_count);
  VECTOR(const Value *) pending = {0};
  PUSH(cx, &pending, input);
  Extent limit = 0;
  while (pending.count) {
    const Value *value = pending.items[--pending.count];
    FOR_EACH_USE (use, value) {
      const Extent extent = indexed_extent(use);
      if (extent != 0) limit = limit == 0 ? extent : extent_min(limit, extent);
      const Value *next = carrier(use);
      if (!next || seen[next->id]) continue;
      seen[next->id] = true;
      PUSH(cx, &pending, next);
    }
  }
  pool_rewind(cx, mark);
  return limit;
}
