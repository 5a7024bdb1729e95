#include "frontend/sizes/sums.h"

#include "ir/varying.h"

static bool is_larger_sum(Context *cx, Extent dimension, Extent sum) {
  const Symbol *symbol = extent_symbol(dimension);
  SymbolList terms = {0};
  extent_collect_symbols(cx, sum, &terms);
  if (!symbol || symbol->kind != SYMBOL_DIMENSION || terms.count < 2) return false;
  Extent added = 0;
  for (int i = 0; i < terms.count; i++) {
    if (terms.items[i] == symbol || terms.items[i]->kind != SYMBOL_DIMENSION) return false;
    added = extent_add(added, terms.items[i]->extent);
  }
  return added == sum && extent_largest(sum) > symbol->largest;
}

// Whether the model computes a tensor with such an axis, and so has something to gain.
static bool is_computed_with(Graph *graph, Extent dimension) {
  const Nodes nodes = graph_nodes(graph);
  for (int i = 0; i < nodes.count; i++) {
    const Shape shape =
        nodes.items[i]->outputs.count ? node_output(nodes.items[i], 0)->shape : SCALAR_SHAPE;
    for (int axis = 0; axis < shape.rank; axis++)
      if (shape.dims[axis] == dimension) return true;
  }
  return false;
}

Requirements required_sums(Graph *graph) {
  Requirements sums = {0};
  for (int i = 0; i < graph->body->requirements.count; i++) {
    Requirement each = graph->body->requirements.items[i];
    if (extent_symbol(each.right)) {
      each.left = each.right;
      each.right = graph->body->requirements.items[i].left;
    }
    if (each.equal && is_larger_sum(graph->cx, each.left, each.right) &&
        is_computed_with(graph, each.left))
      PUSH(graph->cx, &sums, each);
  }
  return sums;
}

static Value *with_sum(Builder *b, Value *x, const Requirement *sum) {
  for (int axis = 0; axis < x->shape.rank; axis++)
    if (x->shape.dims[axis] == sum->left) x = build_narrow(b, x, axis, 0, sum->right);
  return x;
}

OnnxValues spelled_as_sums(Builder *b, OnnxValues inputs, Requirements sums) {
  Context *cx = b->graph->cx;
  for (int k = 0; k < sums.count; k++) region_require(cx, b->region, sums.items[k]);
  OnnxValues spelled = {0};
  for (int i = 0; i < inputs.count; i++) {
    Value *x = inputs.items[i]->tensor;
    for (int k = 0; k < sums.count; k++) x = with_sum(b, x, &sums.items[k]);
    PUSH(cx, &spelled, x == inputs.items[i]->tensor ? inputs.items[i] : onnx_tensor(cx, x));
  }
  return spelled;
}
