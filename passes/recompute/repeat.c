#include "passes/recompute/repeat.h"

#include "ir/remark.h"

Node *repeat_node(Graph *graph, const Node *node, Node *before, Values inputs) {
  Builder b = builder_at(graph, before, "recompute");
  b.origins = node->origins;
  b.phase = node->phase;
  const Values outputs = build_node(&b, node->primitive, &node->as, inputs);
  for (int i = 0; i < outputs.count; i++)
    value_derive_piece(graph->cx, outputs.items[i], node_output(node, i), "the repeat of ");
  return outputs.items[0]->producer;
}

Value *repeat_views(Graph *graph, Value *value, Value *root, Node *before) {
  if (!value_lender(value)) return root;
  Value *lender = repeat_views(graph, value_lender(value), root, before);
  return node_output(repeat_node(graph, value->producer, before, VALUES(lender)), 0);
}

void remark_repeated(Graph *graph, const Value *root, const Node *reader) {
  remark(graph, REMARK_DONE, "recompute", root->producer, "%s is computed again for %s",
         value_name(root), node_name(reader));
}

static void collect_uses(Context *cx, const Value *value, Uses *out) {
  FOR_EACH_USE (use, value) {
    if (primitive_is_view(use->node->primitive))
      collect_uses(cx, node_output(use->node, 0), out);
    else
      PUSH(cx, out, *use);
  }
}

Uses uses_by_tasks(Context *cx, const Value *root) {
  Uses uses = {0};
  collect_uses(cx, root, &uses);
  return uses;
}

static bool is_held_instead(const Repetition *r, const Value *value) {
  const Value *root = value_root(value);
  return !root->producer || value_bytes(root) <= r->most_held;
}

Value *repeat_value(const Repetition *r, Value *value) {
  if (!value || is_held_instead(r, value)) return value;
  Values inputs = {0};
  for (int slot = 0; slot < value->producer->inputs.count; slot++)
    PUSH(r->graph->cx, &inputs, repeat_value(r, node_input(value->producer, slot)));
  return node_output(repeat_node(r->graph, value->producer, r->before, inputs), value->slot);
}

static int count_from_depth(const Repetition *r, const Value *value, int depth) {
  if (!value || is_held_instead(r, value)) return 0;
  const Node *node = value_root(value)->producer;
  if (node->regions[0] || node->outputs.count > 1 || depth == MOST_REPEATED)
    return MOST_REPEATED + 1;
  int count = 1;
  for (int slot = 0; slot < node->inputs.count && count <= MOST_REPEATED; slot++)
    count += count_from_depth(r, node_input(node, slot), depth + 1);
  return count;
}

int count_repeats(const Repetition *r, const Value *value) { return count_from_depth(r, value, 0); }
