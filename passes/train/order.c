// A trained weight is never packed, so it is held in the order that its kernel reads fastest. The
// parameter takes that order, and a view gives its readers the model's own.
#include "passes/train/train.h"

#include "passes/rewrite/rewrite.h"

// The order of `value`'s axes that the first reader with a wish asks for; of rank 0 for none.
static Shape wished_order(const Target *target, const Value *value) {
  FOR_EACH_USE (use, value) {
    const Node *reader = use->node;
    if (reader->primitive != PRIM_TRANSPOSE) {
      const Shape order = target->weight_order(target, reader, use->slot);
      if (order.rank) return order;
      continue;
    }
    const Shape order = wished_order(target, node_output(reader, 0));
    if (order.rank) return shape_permute(reader->as.permutation, order);
  }
  return (Shape){0};
}

void order_weights(Graph *graph, const Target *target) {
  for (int i = 0; target->weight_order && i < graph->states.count; i++) {
    GraphState *state = &graph->states.items[i];
    if (state->role != STATE_WEIGHT) continue;
    const Shape order = wished_order(target, graph->body->parameters.items[state->input]);
    if (order.rank && !shape_equal(order, permutation_identity(order.rank)))
      hold_in_order(graph, state, order);
  }
}
