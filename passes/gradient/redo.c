// Has the backward pass compute a map again, where it keeps the map's operands anyway.
//
// A gated activation, or one that is spelled out, would keep each tensor along its chain. Done
// again, they join the backward loop that reads them, and the forward chain fuses as in inference.
// No memory is touched for it, so unlike a repeated step it needs no weighing by cost.
#include "passes/gradient/kept.h"

#include "ir/descriptor.h"
#include "ir/remark.h"

enum { MOST_MAPS = 12 };

typedef struct {
  Graph *graph;
  int first_copy; // of the nodes' ids
  int *positions; // by node id; a copy has that of the reader that it stands before
  Value **copies; // by the id of the original
} Redoer;

static bool is_forward_map(const Node *node) {
  return node && node->phase == PHASE_FORWARD && node_descriptor(node)->elementwise;
}

static bool is_read_backward(const Value *value) {
  FOR_EACH_USE (use, value) {
    const Node *reader = use->node;
    if (primitive_is_view(reader->primitive) ? is_read_backward(node_output(reader, 0))
                                             : reader->phase == PHASE_BACKWARD)
      return true;
  }
  return false;
}

// The first node of the backward pass to read `value`, if there are only loops over its elements.
static Node *first_backward_reader(const Value *value, const int *positions) {
  Node *first = NULL;
  FOR_EACH_USE (use, value) {
    Node *reader = use->node;
    if (primitive_is_view(reader->primitive)) {
      if (is_read_backward(node_output(reader, 0))) return NULL;
    } else if (reader->phase != PHASE_FORWARD) {
      if (!node_descriptor(reader)->has_expression || reader->parent != value_region(value))
        return NULL;
      if (!first || positions[reader->id] < positions[first->id]) first = reader;
    }
  }
  return first;
}

static bool costs_nothing_to_keep(const Value *value, const Value *instead_of) {
  enum { SMALL_SHARE = 8 };
  const Value *root = value_root(value);
  return !root->producer || value_bytes(root) <= value_bytes(instead_of) / SMALL_SHARE ||
         is_read_backward(root);
}

static bool is_listed(Nodes nodes, const Node *node) {
  for (int i = 0; i < nodes.count; i++)
    if (nodes.items[i] == node) return true;
  return false;
}

// Lists `map` after those behind it. False unless they all start from what costs nothing to keep.
static bool collect_maps(Context *cx, Node *map, const Value *goal, int depth, Nodes *out) {
  if (is_listed(*out, map)) return true;
  if (!is_forward_map(map) || out->count + depth >= MOST_MAPS) return false;
  for (int slot = 0; slot < map->inputs.count; slot++) {
    const Value *x = node_input(map, slot);
    if (!costs_nothing_to_keep(x, goal) && !collect_maps(cx, x->producer, goal, depth + 1, out))
      return false;
  }
  PUSH(cx, out, map);
  return true;
}

static void bring_before(const Redoer *r, const Value *value, Node *reader) {
  Node *copy = value->producer;
  if (!copy || copy->id < r->first_copy || r->positions[copy->id] <= r->positions[reader->id])
    return;
  for (int slot = 0; slot < copy->inputs.count; slot++)
    bring_before(r, node_input(copy, slot), reader);
  node_move_before(copy, reader);
  r->positions[copy->id] = r->positions[reader->id];
}

static Value *build_copy_of(const Redoer *r, const Node *map, Nodes maps, Node *reader) {
  Context *cx = r->graph->cx;
  Values inputs = {0};
  for (int slot = 0; slot < map->inputs.count; slot++) {
    Value *x = node_input(map, slot);
    PUSH(cx, &inputs, is_listed(maps, x->producer) ? r->copies[x->producer->id] : x);
  }
  Builder b = builder_at(r->graph, reader, "redo");
  b.origins = map->origins;
  Value *copy = build_node(&b, PRIM_MAP, &map->as, inputs).items[0];
  if (!copy->producer) return copy;
  value_derive_piece(cx, copy, node_output(map, 0), "the repeat of ");
  r->positions[copy->producer->id] = r->positions[reader->id];
  return copy;
}

// The maps of one chain share their copies, each of which comes before the first of its readers.
static Value *build_again(const Redoer *r, Nodes maps, Node *reader) {
  for (int i = 0; i < maps.count; i++) {
    Value **copy = &r->copies[maps.items[i]->id];
    if (!*copy) *copy = build_copy_of(r, maps.items[i], maps, reader);
    bring_before(r, *copy, reader);
  }
  return r->copies[maps.items[maps.count - 1]->id];
}

static void redirect_backward_readers(Value *value, Value *copy) {
  for (Use *use = value->first_use, *next; use; use = next) {
    next = use->next;
    if (use->node->phase != PHASE_FORWARD && !primitive_is_view(use->node->primitive))
      node_set_input(use->node, use->slot, copy);
  }
}

// First to last, so that whether an operand is kept is settled. A copy reads only what stays kept,
// and so is never the reader of a map that is yet to be visited.
void redo_maps(Graph *graph, const Target *target) {
  (void)target;
  const int nodes = graph->node_count;
  const Redoer r = {graph, nodes, NEW_ARRAY(graph->cx, int, 2 * (int64_t)nodes),
                    NEW_ARRAY(graph->cx, Value *, nodes)};
  int count = 0;
  FOR_EACH_NODE (node, graph->body) r.positions[node->id] = count++;
  FOR_EACH_NODE (node, graph->body) {
    if (!is_forward_map(node) || !is_worth_not_keeping(node_output(node, 0))) continue;
    Value *value = node_output(node, 0);
    Node *reader = first_backward_reader(value, r.positions);
    Nodes maps = {0};
    if (!reader || !collect_maps(graph->cx, node, value, 0, &maps)) continue;
    redirect_backward_readers(value, build_again(&r, maps, reader));
    remark(graph, REMARK_DONE, "redo", node,
           "%s is not kept: the backward pass computes it again as it reads it", value_name(value));
  }
  graph_remove_dead(graph);
}
