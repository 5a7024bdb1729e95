// After this pass the target has a kernel for every node.
#include "passes/rewrite.h"

#include "ir/descriptor.h"

static bool needs_kernel(const Node *node) {
  return !primitive_is_view(node->primitive) && !node->regions[0] &&
         node->primitive != PRIM_CONCAT && node->primitive != PRIM_BLANK &&
         node->primitive != PRIM_UPDATE && node->primitive != PRIM_YIELD;
}

// pow() neither vectorises nor is quick, and exporters write it for squares and cubes.
static Values cheaper_power(Builder *b, const Node *node) {
  double exponent;
  if (node_scalar_op(node) != OP_POW || !value_is_number(node_input(node, 1), &exponent) ||
      (exponent != 2 && exponent != 3))
    return (Values){0};
  Value *x = node_input(node, 0), *square = build_binary(b, OP_MUL, x, x);
  Value *power = exponent == 2 ? square : build_binary(b, OP_MUL, square, x);
  return values_of_one(b->graph->cx, build_broadcast(b, power, node_output(node, 0)->shape));
}

static Values replacements_for(Builder *b, const Target *target, const Node *node) {
  if (!needs_kernel(node) || target_select(target, node)) return cheaper_power(b, node);
  const Values parts = build_decomposed(b, node);
  if (parts.count != node->outputs.count || parts.count == 0) {
    b->graph->cx->place = node_place(b->graph->cx, node);
    fail(b->graph->cx, "this target has no kernel for its %s", primitive_name(node->primitive));
  }
  return parts;
}

static void decompose_region(Graph *graph, const Target *target, Region *region) {
  for (Node *node = region->first; node;) {
    Node *const previous = node->previous;
    Builder b = builder_at(graph, node, node->rule ? node->rule : "decompose");
    const Values replacements = replacements_for(&b, target, node);
    if (replacements.count == 0) {
      for (int i = 0; i < 2 && node->regions[i]; i++)
        decompose_region(graph, target, node->regions[i]);
      node = node->next;
      continue;
    }
    for (int i = 0; i < replacements.count; i++)
      value_replace(node_output(node, i), replacements.items[i]);
    node_remove(node);
    node = previous ? previous->next : region->first; // the parts may need decomposing in turn
  }
}

void decompose(Graph *graph, const Target *target) {
  decompose_region(graph, target, graph->body);
  graph_remove_dead(graph);
}
