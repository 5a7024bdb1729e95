// Embedding tables, of which a run fetches just the rows that it names.
#include "passes/rewrite/rewrite.h"
#include "passes/stream/runs.h"
#include "passes/stream/split.h"
#include "passes/stream/stream.h"
#include "passes/stream/windows.h"

#include <math.h>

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

void fetch_by_rows(Graph *graph, Node *node, int64_t bytes) {
  gather_rows(graph, node, bytes);
  if (node->primitive == PRIM_GATHER && value_bytes(node_input(node, 0)) > bytes)
    untie_embedding(graph, node);
}

static double rows_named(const Node *gather) {
  return (double)shape_largest_count(node_input(gather, 1)->shape);
}

// The CPU asks the system for each row, or has it map one stretch of the table after another.
double row_loading_ns(const Streamer *s, const Read *read, bool through_mapping) {
  enum { MAPPING_NS = 30000 }; // a row window's worth
  const Target *target = s->plan->target;
  const Node *gather = read->step->node;
  const int64_t table_bytes = read->step->inputs[read->slot].buffer->part_bytes;
  double calls = target->device == DEVICE_CPU ? rows_named(gather) * target->speeds.load_ns : 0;
  if (through_mapping)
    calls = fmin(calls, MAPPING_NS * (1 + (double)table_bytes / ROW_WINDOW_BYTES));
  const double copies =
      (double)value_bytes(node_output(gather, 0)) / target->speeds.streamed_bytes_per_ns;
  return s->sites[read->step->index].times * (calls + copies);
}

bool fetching_rows_is_free(Graph *graph, const Target *target, double run_ns) {
  static const double NEGLIGIBLE = 0.005;
  if (target->device != DEVICE_CPU) return false;
  const Nodes nodes = graph_nodes(graph);
  double rows = 0;
  for (int i = 0; i < nodes.count; i++)
    if (node_reads_few_rows(nodes.items[i]))
      rows += node_runs(nodes.items[i]) * rows_named(nodes.items[i]);
  return rows > 0 && rows * target->speeds.load_ns <= NEGLIGIBLE * run_ns;
}
