// A QDQ model is a float model with a dequantize before each operator and a quantize after it.
//
//   sink each dequantize past whatever only moves elements             sink.c
//   raise each quantize above concatenations and max pools             raise.c
//   in the model's order, for each
//     product of two dequantised tensors: multiply their codes         products.c
//     product of integers that is cast and scaled: let it do that      dynamic.c
//     quantize: compute its codes from other codes                     arithmetic.c, lookup.c
//   say why the rest stays float                                       explain.c
//   make maps of the conversions that are left, but for those of large weights
#include "passes/narrow/narrow.h"

#include "ir/descriptor.h"
#include "passes/narrow/operands.h"

static bool is_conversion(const Node *node) {
  return node->primitive == PRIM_QUANTIZE || node->primitive == PRIM_DEQUANTIZE;
}

// These wait for keep_weights_narrow. A vector is no product's weights, and is folded.
static bool dequantizes_weights(const Node *node) {
  enum { FEW = 256 };
  const Shape shape = node_output(node, 0)->shape;
  return value_is_foldable(node_output(node, 0)) && shape.rank > 1 &&
         shape_largest_count(shape) > FEW;
}

static void lower_conversions(Graph *graph) {
  const Nodes nodes = graph_nodes(graph);
  for (int i = 0; i < nodes.count; i++) {
    Node *node = nodes.items[i];
    if (!is_conversion(node) || dequantizes_weights(node)) continue;
    Builder b = builder_at(graph, node, node->rule);
    Value *known = build_folded(&b, node_output(node, 0));
    value_replace(node_output(node, 0), known ? known : build_decomposed(&b, node).items[0]);
    node_remove(node);
  }
}

static void rewrite_node(Graph *graph, Node *node) {
  if (node->primitive == PRIM_MATMUL || node->primitive == PRIM_CONV)
    make_integer_product(graph, node);
  else if (node_is_narrow_product(node))
    absorb_dynamic_scale(graph, node);
  else if (node->primitive == PRIM_QUANTIZE)
    make_integer_arithmetic(graph, node);
}

static void compute_on_codes(Graph *graph, const Target *target) {
  raise_quantizations(graph);
  const Nodes nodes = graph_nodes(graph);
  for (int i = 0; i < nodes.count; i++)
    if (nodes.items[i]->parent) rewrite_node(graph, nodes.items[i]);
  graph_remove_dead(graph);
  const Nodes left = graph_nodes(graph);
  for (int i = 0; i < left.count; i++)
    if (left.items[i]->primitive == PRIM_NARROW_MATMUL)
      absorb_quantization(graph, target, left.items[i]);
  explain_floats(graph);
}

// A training step stays in floats, since gradients pass through no integer.
void use_integers(Graph *graph, const Target *target) {
  if (context_enabled(graph->cx, INTEGERS_RULE)) {
    turn_weights_to_the_right(graph, INTEGERS_RULE);
    sink_dequantizations(graph);
    if (!target->trains) compute_on_codes(graph, target);
  }
  lower_conversions(graph);
  graph_remove_dead(graph);
}
