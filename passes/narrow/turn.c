// Kernels take their weights on the right, so W x becomes the transpose of x' W'.
#include "passes/narrow/operands.h"

static Value *transposed(Builder *b, Value *x) {
  return build_move_axis(b, x, x->shape.rank - 1, x->shape.rank - 2);
}

static void turn_around(Graph *graph, Node *node, const char *rule) {
  Value *weights = node_input(node, MATMUL_A), *x = node_input(node, MATMUL_B);
  if (weights->shape.rank != 2 || !has_narrow_source(weights) || !value_is_foldable(weights) ||
      value_is_foldable(x) || node_input(node, MATMUL_BIAS))
    return;
  Builder b = builder_at(graph, node, rule);
  Value *product = build_matmul(&b, transposed(&b, x), transposed(&b, weights));
  rewrite_replace(graph, node_output(node, 0), transposed(&b, product));
}

void turn_weights_to_the_right(Graph *graph, const char *rule) {
  const Nodes nodes = graph_nodes(graph);
  for (int i = 0; i < nodes.count; i++)
    if (nodes.items[i]->parent && nodes.items[i]->primitive == PRIM_MATMUL)
      turn_around(graph, nodes.items[i], rule);
}
