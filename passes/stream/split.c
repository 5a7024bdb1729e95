// A matrix larger than its window becomes several, side by side. Each makes some of the output's
// columns, straight into their place, and is packed and loaded by itself.
#include "ir/reach.h"
#include "ir/remark.h"
#include "passes/stream/stream.h"

// Kernels pack weights in panels of up to this many columns, and fill up a narrower one.
enum { PANEL = 64, NARROWEST = 16 };

static Value *build_columns(Builder *b, const Node *node, int axis, Range columns) {
  Values inputs = {0};
  for (int slot = 0; slot < node->inputs.count; slot++) {
    Value *input = node_input(node, slot);
    const int along = input ? node_reach(node, axis, slot).axis : ALL_OF_IT;
    PUSH(b->graph->cx, &inputs,
         along == ALL_OF_IT
             ? input
             : build_narrow(b, input, along, columns.first, columns.end - columns.first));
    if (along != ALL_OF_IT && input->constant && input->name)
      inputs.items[slot]->name = pool_format(b->graph->cx, "%s[%lld:%lld]", input->name,
                                             (long long)columns.first, (long long)columns.end);
  }
  return build_range(b, node, axis, columns, inputs).items[0];
}

static void split_product(Graph *graph, Node *node, int64_t bytes) {
  _Static_assert((int)MATMUL_B == (int)CONV_WEIGHTS, "both keep their weights in one slot");
  const Value *weights = node_input(node, MATMUL_B);
  Value *output = node_output(node, 0);
  const int axis = node->primitive == PRIM_CONV ? 1 : output->shape.rank - 1;
  if (!weights->constant || value_bytes(weights) <= bytes || !node_splits(node, axis)) return;
  const int64_t columns = output->shape.dims[axis],
                fitting = bytes / (value_bytes(weights) / columns);
  const int64_t unit = fitting >= PANEL ? PANEL : NARROWEST,
                widest = max_i64(fitting / unit, 1) * unit;
  const int64_t width = round_up(ceil_div(columns, ceil_div(columns, widest)), unit);
  if (width >= columns) return;

  Builder b = builder_at(graph, node, "stream");
  Values parts = {0};
  for (int64_t first = 0; first < columns; first += width)
    PUSH(graph->cx, &parts,
         build_columns(&b, node, axis, (Range){first, min_i64(first + width, columns)}));
  remark(graph, REMARK_DONE, "stream", node, "the weights of %s are cut into %d parts",
         node_name(node), parts.count);
  value_replace(output, build_concat(&b, parts, axis));
  node_remove(node);
}

void split_large_weights(Graph *graph, int64_t bytes) {
  const Nodes nodes = graph_nodes(graph);
  for (int i = 0; i < nodes.count; i++)
    if (nodes.items[i]->primitive == PRIM_MATMUL || nodes.items[i]->primitive == PRIM_CONV)
      split_product(graph, nodes.items[i], bytes);
}
