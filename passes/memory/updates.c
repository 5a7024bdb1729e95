// The nodes that serve only updates float among the others, which are anchors:
//
//   an eager one   reads an anchor's result, or changes a state, or has an effect. It follows the
//                  last anchor that it has to wait for
//   a lazy one     is any other, such as a tensor of zeros. It goes with the first that needs it
#include "passes/memory/updates.h"

#include "ir/descriptor.h"

static Node *in_region(Node *node, const Region *region_or_null) {
  while (node->parent != region_or_null && node->parent->owner) node = node->parent->owner;
  return node;
}

static Node *in_body(Node *node) { return in_region(node, NULL); }

static void collect_readers(Context *cx, const Value *value, const Node *writer, Nodes *out) {
  FOR_EACH_USE (use, value) {
    Node *reader = in_region(use->node, writer->parent);
    if (primitive_is_view(reader->primitive))
      collect_readers(cx, node_output(reader, 0), writer, out);
    else if (reader != writer && !node_is_yield(reader))
      PUSH(cx, out, reader);
  }
}

// A state may be decayed by one node, and then have rows added to it by others. A tiled loop may
// replace it band by band.
static const Node *first_writer(const Value *result, bool *lies_in_state) {
  const Node *writer = NULL;
  for (const Value *root = value_root(result);
       root->producer && value_bytes(root) == value_bytes(result);
       root = value_root(node_input(writer, root->slot))) {
    writer = root->producer;
    lies_in_state[root->id] = true;
    if (!node_descriptor(writer)->updates_input && root->slot >= loop_states(writer)) break;
  }
  return writer;
}

Overwrites find_overwrites(Graph *graph) {
  Context *cx = graph->cx;
  const Overwrites found = {NEW_ARRAY(cx, Nodes, graph->node_count),
                            NEW_ARRAY(cx, bool, graph->value_count)};
  for (int i = 0; i < graph->states.count; i++) {
    const GraphState *state = &graph->states.items[i];
    if (state->role == STATE_CARRIED) continue;
    const Node *writer =
        first_writer(region_results(graph->body).items[state->result], found.lies_in_state);
    if (writer)
      collect_readers(cx, graph->body->parameters.items[state->input], writer,
                      &found.readers[writer->id]);
  }
  const Nodes nodes = graph_trains(graph) ? graph_nodes(graph) : (Nodes){0};
  for (int i = 0; i < nodes.count; i++) {
    const Node *node = nodes.items[i];
    const bool replaces_band = node_descriptor(node)->updates_input && node_descriptor(node)->parts;
    if (replaces_band && !found.readers[node->id].count)
      collect_readers(cx, value_root(node_input(node, 0)), node, &found.readers[node->id]);
  }
  return found;
}

typedef struct {
  bool floats, is_eager;
  bool is_listed; // among the floating nodes, so far
  int anchor;     // the node comes just before the anchor of this number; for an anchor, the next
  Nodes awaited;
} Mooring;

static bool serves_only_updates(const Node *node, const Mooring *moorings) {
  if (node_is_yield(node) || node_measures(node) ||
      (node->phase != PHASE_UPDATE && !primitive_is_view(node->primitive)))
    return false;
  for (int i = 0; i < node->outputs.count; i++)
    FOR_EACH_USE (use, node_output(node, i)) {
      const Node *user = in_body(use->node);
      if (!moorings[user->id].floats && !node_is_yield(user)) return false;
    }
  return true;
}

// Finds the earliest place of a floating node. It waits for a floating reader of its state only if
// that precedes it already, so no node can come to wait for itself.
static void moor(Context *cx, const Node *node, const Overwrites *overwrites, Mooring *moorings) {
  Mooring *own = &moorings[node->id];
  own->is_eager = node_descriptor(node)->has_effect ||
                  (node->outputs.count && overwrites->lies_in_state[node_output(node, 0)->id]);
  const Values reads = node_reads(cx, node);
  for (int i = 0; i < reads.count; i++) {
    if (reads.items[i]->producer) PUSH(cx, &own->awaited, reads.items[i]->producer);
    const Node *maker = value_root(reads.items[i])->producer;
    own->is_eager |= maker && !moorings[maker->id].floats && !primitive_is_view(node->primitive);
  }
  const Nodes readers = overwrites->readers[node->id];
  for (int i = 0; i < readers.count; i++) {
    const Mooring *reader = &moorings[readers.items[i]->id];
    if (!reader->floats || reader->is_listed) PUSH(cx, &own->awaited, readers.items[i]);
  }
  for (int i = 0; i < own->awaited.count; i++)
    own->anchor = (int)max_i64(own->anchor, moorings[own->awaited.items[i]->id].anchor);
  own->is_listed = true;
}

static void delay_lazy_ones(Nodes floating, int last_anchor, Mooring *moorings) {
  for (int i = 0; i < floating.count; i++)
    if (!moorings[floating.items[i]->id].is_eager)
      moorings[floating.items[i]->id].anchor = last_anchor;
  for (int i = floating.count - 1; i >= 0; i--) {
    const Mooring *own = &moorings[floating.items[i]->id];
    for (int k = 0; k < own->awaited.count; k++) {
      Mooring *awaited = &moorings[own->awaited.items[k]->id];
      awaited->anchor = (int)min_i64(awaited->anchor, own->anchor);
    }
  }
}

void order_updates(Graph *graph) {
  if (!graph_trains(graph)) return;
  Context *cx = graph->cx;
  const PoolMark mark = pool_mark(cx);
  const Overwrites overwrites = find_overwrites(graph);
  Mooring *moorings = NEW_ARRAY(cx, Mooring, graph->node_count);
  for (const Node *node = graph->body->last; node; node = node->previous)
    moorings[node->id].floats = serves_only_updates(node, moorings);

  Nodes anchors = {0}, floating = {0};
  int after_measures = 0; // a requirement that waits for one may yet fail the run
  FOR_EACH_NODE (node, graph->body) {
    PUSH(cx, moorings[node->id].floats ? &floating : &anchors, node);
    moorings[node->id].anchor = anchors.count;
    if (node_measures(node)) after_measures = anchors.count;
  }
  for (int i = 0; i < floating.count; i++) {
    moorings[floating.items[i]->id].anchor = after_measures;
    moor(cx, floating.items[i], &overwrites, moorings);
  }
  delay_lazy_ones(floating, anchors.count - 1, moorings);
  for (int i = 0; i < floating.count; i++)
    node_move_before(floating.items[i], anchors.items[moorings[floating.items[i]->id].anchor]);
  pool_rewind(cx, mark);
}
