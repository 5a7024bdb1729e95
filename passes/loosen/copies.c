// A tensor is copied where one reader needs its axes in another order, as a norm does after a
// product along the tokens. If its later readers take the copy too, the two are not held together.
#include "passes/loosen/loosen.h"
#include "passes/recompute/repeat.h"

static bool is_copy(const Node *node) {
  return node->primitive == PRIM_MAP && node->as.map.count == 1 && node->inputs.count == 1;
}

static bool only_rearranges(const Value *value) {
  for (; value_lender(value); value = value_lender(value))
    if (!node_descriptor(value->producer)->invert) return false;
  return true;
}

// Only where they all take the very view that was copied, so that no other copy comes of it.
static bool hand_copy_on(const Sequence *s, int index) {
  const Node *copy = s->tasks.items[index].node;
  const Value *copied = node_input(copy, 0);
  const int root = sequence_root(s, copied);
  if (root == NO_ROOT || s->roots.items[root].last_reader <= index || !only_rearranges(copied))
    return false;
  const Uses uses = uses_by_tasks(s->graph->cx, value_root(copied));
  Uses later = {0};
  for (int i = 0; i < uses.count; i++) {
    const Node *reader = uses.items[i].node;
    if (reader->parent != s->region || node_is_yield(reader)) return false;
    if (s->task_of[reader->id] <= index) continue;
    if (node_input(reader, uses.items[i].slot) != copied) return false;
    PUSH(s->graph->cx, &later, uses.items[i]);
  }
  for (int i = 0; i < later.count; i++)
    node_set_input(later.items[i].node, later.items[i].slot, node_output(copy, 0));
  return later.count > 0;
}

bool read_copies(Graph *graph, const Target *target) {
  const Sequence s = sequence_new(graph, target);
  bool changed = false;
  for (int i = 0; i < s.tasks.count; i++)
    if (is_copy(s.tasks.items[i].node)) changed |= hand_copy_on(&s, i);
  return changed;
}
