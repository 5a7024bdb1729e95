// Moves each state's update from the end of the step to the first place where it can be made in
// place: after its gradient, and after the last node that reads the old value. So gradients never
// exist together, whatever the scheduler makes of this order.
#include "passes/train/update.h"

#include "ir/descriptor.h"

// A place is a position in the old order. A node that moves goes after the node that stands there.
typedef struct {
  Context *cx;
  Nodes nodes; // of the body, without its yield
  bool *moves; // this and the next by node id
  int *place;
} Placing;

static const Node *outermost(const Node *node) {
  while (node->parent->owner) node = node->parent->owner;
  return node;
}

// What only joins or rearranges a gradient's parts goes along with the update.
static bool should_move(const Placing *p, const Node *node) {
  if (node->phase != PHASE_BACKWARD) return node->phase == PHASE_UPDATE;
  const Descriptor *descriptor = node_descriptor(node);
  if (!descriptor->view && !descriptor->elementwise && !descriptor->parts) return false;
  FOR_EACH_USE (use, node_output(node, 0))
    if (!p->moves[use->node->id]) return false;
  return true;
}

static int after_inputs(const Placing *p, const Node *node) {
  const Values reads = node_reads(p->cx, node);
  int place = 0;
  for (int i = 0; i < reads.count; i++)
    if (reads.items[i]->producer)
      place = (int)max_i64(place, p->place[reads.items[i]->producer->id]);
  return place;
}

static int after_readers(const Placing *p, const Value *value, int place) {
  FOR_EACH_USE (use, value) {
    const Node *reader = use->node;
    if (reader->phase == PHASE_UPDATE) continue;
    place = (int)max_i64(place, p->place[outermost(reader)->id]);
    if (primitive_is_view(reader->primitive))
      place = after_readers(p, node_output(reader, 0), place);
  }
  return place;
}

// A state's next value is made as early as it can be, and whatever leads to it only just before.
static void find_places(const Placing *p, const Graph *graph) {
  int *deadline = NEW_ARRAY(p->cx, int, graph->node_count);
  for (int i = 0; i < p->nodes.count; i++) {
    const Node *node = p->nodes.items[i];
    p->place[node->id] = p->moves[node->id] ? after_inputs(p, node) : i;
    deadline[node->id] = p->nodes.count - 1;
  }
  for (int i = 0; i < graph->states.count; i++) {
    const GraphState *state = &graph->states.items[i];
    const Node *maker = node_input(graph->body->last, state->result)->producer;
    if (maker)
      deadline[maker->id] =
          after_readers(p, graph->body->parameters.items[state->input], p->place[maker->id]);
  }
  for (int i = p->nodes.count - 1; i >= 0; i--) {
    const Node *node = p->nodes.items[i];
    if (!p->moves[node->id]) continue;
    p->place[node->id] = deadline[node->id];
    for (int slot = 0; slot < node->inputs.count; slot++) {
      const Node *maker = node_input(node, slot) ? node_input(node, slot)->producer : NULL;
      if (maker) deadline[maker->id] = (int)min_i64(deadline[maker->id], deadline[node->id]);
    }
  }
}

void place_updates(Graph *graph) {
  Context *cx = graph->cx;
  Node *yield = graph->body->last;
  Placing p = {cx, .moves = NEW_ARRAY(cx, bool, graph->node_count),
               NEW_ARRAY(cx, int, graph->node_count)};
  FOR_EACH_NODE (node, graph->body)
    if (node != yield) PUSH(cx, &p.nodes, node);
  for (int i = p.nodes.count - 1; i >= 0; i--)
    p.moves[p.nodes.items[i]->id] = should_move(&p, p.nodes.items[i]);
  find_places(&p, graph);

  Nodes *followers = NEW_ARRAY(cx, Nodes, p.nodes.count);
  for (int i = 0; i < p.nodes.count; i++)
    if (!p.moves[p.nodes.items[i]->id]) PUSH(cx, &followers[i], p.nodes.items[i]);
  for (int i = 0; i < p.nodes.count; i++) {
    Node *node = p.nodes.items[i];
    if (p.moves[node->id]) PUSH(cx, &followers[p.place[node->id]], node);
  }
  for (int i = 0; i < p.nodes.count; i++)
    for (int k = 0; k < followers[i].count; k++) node_move_before(followers[i].items[k], yield);
}
