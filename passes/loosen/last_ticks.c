// A classifier reads only the last tick of a recurrent layer, as a slice that keeps all the others
// alive. That tick is the layer's last state.
#include "passes/loosen/loosen.h"

static Value *take_state(Builder *b, void *layer, Value *value, int axis, Range range) {
  return value_lender(value) ? build_piece(b, value->producer, axis, range, take_state, layer)
                             : build_unsqueeze(b, node_output(layer, 1), 0);
}

static bool read_state_instead(const Sequence *s, Node *slice) {
  Value *sliced = node_input(slice, 0);
  Node *layer = value_root(sliced)->producer;
  if (!layer || layer->primitive != PRIM_RECURRENT || value_root(sliced)->slot != 0 ||
      node_input(layer, RECURRENT_LENGTHS))
    return false;
  const SliceAttributes *taken = &slice->as.slice;
  const Extent ticks = node_output(layer, 0)->shape.dims[0];
  const Extent last = layer->as.recurrent.reverse ? 0 : extent_sub(ticks, 1);
  for (int axis = 0; axis < sliced->shape.rank; axis++) {
    if (taken->extents.dims[axis] != 1 || taken->starts.dims[axis] != last ||
        sliced->shape.dims[axis] != ticks || ticks == 1)
      continue;
    const Link link = link_trace(s, sliced, reach_same(axis));
    if (link.axis != 0 || link.moves) continue;
    Builder b = builder_at(s->graph, slice, "tile");
    Value *tick = take_state(&b, layer, sliced, axis, (Range){last, extent_add(last, 1)});
    value_replace(node_output(slice, 0), build_slice(&b, tick, shape_with(taken->starts, axis, 0),
                                                     taken->steps, taken->extents));
    return true;
  }
  return false;
}

bool read_last_states(Graph *graph, const Target *target) {
  const Sequence s = sequence_new(graph, target);
  bool changed = false;
  FOR_EACH_NODE (node, graph->body)
    if (node->primitive == PRIM_SLICE) changed |= read_state_instead(&s, node);
  graph_remove_dead(graph);
  return changed;
}
