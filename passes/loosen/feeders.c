// An embedding that both directions of a recurrent layer read would be held from the first to the
// second. Looking it up again for each costs next to nothing, and feeds it a few steps at a time.
#include "passes/loosen/loosen.h"
#include "passes/recompute/repeat.h"

// Also one of codes that are then made floats.
static bool is_lookup(const Node *node) {
  if (node && node->primitive == PRIM_MAP && node->inputs.count == 1)
    node = value_root(node_input(node, 0))->producer;
  return node && node->primitive == PRIM_GATHER && node_input(node, 0)->constant;
}

static Value *repeat_lookup(Graph *graph, const Node *lookup, Node *before) {
  if (lookup->primitive == PRIM_GATHER)
    return node_output(repeat_node(graph, lookup, before, lookup->inputs), 0);
  Value *codes = node_input(lookup, 0);
  codes =
      repeat_views(graph, codes, repeat_lookup(graph, value_root(codes)->producer, before), before);
  return node_output(repeat_node(graph, lookup, before, VALUES(codes)), 0);
}

static bool all_run_in_time(const Sequence *s, Uses uses) {
  for (int i = 0; i < uses.count; i++)
    if (uses.items[i].node->parent != s->region ||
        !node_descriptor(uses.items[i].node)->first_state_slot)
      return false;
  return true;
}

bool repeat_feeders(Graph *graph, const Target *target) {
  if (!context_enabled(graph->cx, "recompute")) return false;
  const Sequence s = sequence_new(graph, target);
  bool changed = false;
  for (int i = 0; i < s.tasks.count; i++) {
    const Node *lookup = s.tasks.items[i].node;
    const Uses uses =
        is_lookup(lookup) ? uses_by_tasks(graph->cx, node_output(lookup, 0)) : (Uses){0};
    if (uses.count < 2 || !all_run_in_time(&s, uses)) continue;
    for (int k = 0; k < uses.count; k++) {
      Node *reader = uses.items[k].node;
      const int slot = uses.items[k].slot;
      Value *again = repeat_lookup(graph, lookup, reader);
      node_set_input(reader, slot, repeat_views(graph, node_input(reader, slot), again, reader));
    }
    changed = true;
  }
  graph_remove_dead(graph);
  return changed;
}
