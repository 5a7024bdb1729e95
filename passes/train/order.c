// A trained weight is never packed, so it is held in the order that its kernel reads fastest. The
// parameter takes that order, and a view gives its readers the model's own.
#include "passes/train/train.h"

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

static void reorder(Graph *graph, GraphState *state, Shape order) {
  Context *cx = graph->cx;
  Value *weight = graph->body->parameters.items[state->input];
  VECTOR(Use) readers = {0};
  FOR_EACH_USE (use, weight)
    if (use->node != graph->body->last) PUSH(cx, &readers, *use);
  state->order = order;
  state->initial =
      tensor_view(cx, state->initial, layout_transpose(&state->initial->layout, order));
  weight->shape = shape_permute(weight->shape, order);
  Builder b = {graph, graph->body, graph->body->first, readers.items[0].node->origins, "order"};
  Value *view = build_transpose(&b, weight, permutation_invert(order));
  for (int i = 0; i < readers.count; i++)
    node_set_input(readers.items[i].node, readers.items[i].slot, view);
}

void order_weights(Graph *graph, const Target *target) {
  for (int i = 0; target->weight_order && i < graph->states.count; i++) {
    GraphState *state = &graph->states.items[i];
    if (state->role != STATE_WEIGHT) continue;
    const Shape order = wished_order(target, graph->body->parameters.items[state->input]);
    if (order.rank && !shape_equal(order, permutation_identity(order.rank)))
      reorder(graph, state, order);
  }
}
