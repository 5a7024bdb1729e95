// A matrix larger than its staging buffer becomes several, side by side. Each makes some of the
// output's columns, straight into their place, and is packed and loaded by itself.
#include "ir/descriptor.h"
#include "ir/remark.h"
#include "passes/rewrite/rewrite.h"
#include "passes/stream/stream.h"

// Kernels pack weights in panels of up to this many columns, and fill up a narrower one.
enum { PANEL = 64, NARROWEST = 16 };

static Value *build_part(Builder *b, Value *whole, int axis, Range range) {
  Value *part = build_narrow(b, whole, axis, range.first, range_length(range));
  Context *cx = b->graph->cx;
  if (part->constant && part != whole)
    value_derive_part(
        cx, part, whole,
        pool_format(cx, "[%s:%s]", extent_text(cx, range.first), extent_text(cx, range.end)));
  return part;
}

static void replace_by_parts(Builder *b, Node *node, Values parts, int axis) {
  remark(b->graph, REMARK_DONE, "stream", node, "the weights of %s are cut into %d parts",
         node_name(node), parts.count);
  for (int i = 0; i < parts.count; i++)
    value_derive_piece(b->graph->cx, parts.items[i], node_output(node, 0), "a slice of ");
  value_replace(node_output(node, 0), build_concat(b, parts, axis));
  node_remove(node);
}

static Value *build_columns(Builder *b, const Node *node, int axis, Range columns) {
  Values inputs = {0};
  for (int slot = 0; slot < node->inputs.count; slot++) {
    Value *input = node_input(node, slot);
    const int along = input ? node_reach(node, axis, slot).axis : ALL_OF_IT;
    PUSH(b->graph->cx, &inputs, along == ALL_OF_IT ? input : build_part(b, input, along, columns));
  }
  return build_range(b, node, axis, columns, inputs).items[0];
}

static void split_product(Graph *graph, Node *node, int64_t bytes) {
  if (!node_descriptor(node)->product) return;
  const ProductForm form = node_descriptor(node)->product(node);
  const Value *weights = node_input(node, form.weights_slot), *output = node_output(node, 0);
  const int axis = form.columns_axis;
  if (!weights->constant || value_bytes(weights) <= bytes || !node_splits(node, axis)) return;
  const int64_t columns = shape_number(&output->shape, axis),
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
  replace_by_parts(&b, node, parts, axis);
}

// The convolution of `count` groups from `first` on.
static Value *build_groups(Builder *b, const Node *node, int64_t first, int64_t count) {
  Values inputs = {0};
  for (int slot = 0; slot < node->inputs.count; slot++) {
    Value *input = node_input(node, slot);
    if (input && input->shape.rank > 0) {
      const int axis = slot != CONV_WEIGHTS && input->shape.rank > 1;
      const int64_t each = shape_number(&input->shape, axis) / node->as.conv.groups;
      input = build_part(b, input, axis, (Range){first * each, (first + count) * each});
    }
    PUSH(b->graph->cx, &inputs, input);
  }
  Attributes as = node->as;
  as.conv.groups = count;
  return build_node(b, node->primitive, &as, inputs).items[0];
}

static void split_groups(Graph *graph, Node *node, int64_t bytes) {
  const bool is_conv = node->primitive == PRIM_CONV || node->primitive == PRIM_NARROW_CONV;
  if (!is_conv || node->as.conv.groups == 1) return;
  const Value *weights = node_input(node, CONV_WEIGHTS);
  const int64_t groups = node->as.conv.groups;
  if (!weights->constant || value_bytes(weights) <= bytes) return;
  const int64_t most = max_i64(1, bytes / (value_bytes(weights) / groups)),
                count = ceil_div(groups, ceil_div(groups, most));
  Builder b = builder_at(graph, node, "stream");
  Values parts = {0};
  for (int64_t first = 0; first < groups; first += count)
    PUSH(graph->cx, &parts, build_groups(&b, node, first, min_i64(count, groups - first)));
  replace_by_parts(&b, node, parts, 1);
}

// A recurrent kernel needs all its layer's weights at once. As a loop of products they can be cut,
// but are read again at every step, and the gates of the whole sequence are held.
static void spell_out_layer(Graph *graph, Node *node, int64_t bytes) {
  if (node->primitive != PRIM_RECURRENT) return;
  const Value *w = node_input(node, RECURRENT_W), *r = node_input(node, RECURRENT_R);
  const int64_t weights =
      (w && w->constant ? value_bytes(w) : 0) + (r->constant ? value_bytes(r) : 0);
  const int64_t gates = value_bytes(node_output(node, 0)) * cell_gates(node->as.recurrent.cell);
  if (weights <= bytes || weights <= gates) return;
  Builder b = builder_at(graph, node, "stream");
  const Values outputs = build_decomposed(&b, node);
  remark(graph, REMARK_DONE, "stream", node, "%s runs as a loop, since its weights do not fit",
         node_name(node));
  for (int i = 0; i < outputs.count; i++) value_replace(node_output(node, i), outputs.items[i]);
  node_remove(node);
}

static int axis_of_rows(const Value *table) {
  int axis = 0;
  while (table->shape.dims[axis] == 1) axis++;
  return axis;
}

static bool slices_few_rows(const Node *node, const Value *table) {
  const int axis = axis_of_rows(table);
  return node->primitive == PRIM_SLICE && extent_varies(node->as.slice.starts.dims[axis]) &&
         node->as.slice.steps.dims[axis] == 1 &&
         2 * value_bytes(node_output(node, 0)) < value_bytes(table);
}

// A slice of a constant is read from a staging buffer that holds all of it. Where no reader wants
// more than a few rows, at a place that varies, a gather can fetch just those.
static void gather_rows(Graph *graph, Node *node, int64_t bytes) {
  Value *table = node->primitive == PRIM_SLICE ? node_input(node, 0) : NULL;
  if (!table || !table->constant || value_bytes(table) <= bytes) return;
  FOR_EACH_USE (use, table)
    if (use->node->primitive != PRIM_GATHER && !slices_few_rows(use->node, table)) return;

  SliceAttributes slice = node->as.slice;
  const int axis = axis_of_rows(table);
  Builder b = builder_at(graph, node, "stream");
  Value *positions = build_binary(&b, OP_ADD, build_iota(&b, 1, 0, slice.extents.dims[axis]),
                                  build_extent(&b, TYPE_I64, slice.starts.dims[axis]));
  Value *rows =
      build_gather(&b, build_squeeze(&b, table, axes_between(0, axis)), 0, VALUES(positions));
  rows = build_reshape(&b, rows, shape_with(table->shape, axis, slice.extents.dims[axis]));
  slice.starts.dims[axis] = 0;
  value_replace(node_output(node, 0),
                build_slice(&b, rows, slice.starts, slice.steps, slice.extents));
  node_remove(node);
}

void split_large_weights(Graph *graph, int64_t staging, int64_t room) {
  Nodes nodes = graph_nodes(graph);
  for (int i = 0; i < nodes.count; i++) {
    spell_out_layer(graph, nodes.items[i], max_i64(staging, room));
    split_groups(graph, nodes.items[i], staging);
    gather_rows(graph, nodes.items[i], staging);
    if (nodes.items[i]->primitive == PRIM_GATHER &&
        value_bytes(node_input(nodes.items[i], 0)) > staging)
      untie_embedding(graph, nodes.items[i]);
  }
  nodes = graph_nodes(graph);
  for (int i = 0; i < nodes.count; i++) split_product(graph, nodes.items[i], staging);
}
