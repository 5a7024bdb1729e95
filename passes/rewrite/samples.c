// Finds the rows of each matrix product that belong to one sample. A kernel may round those
// together, as Strassen's does, but never rows of different samples.
//
// A file does not say where its batch lies. So each axis of each input is suspected of counting
// samples, and each input of being a sample of its own. A suspect is followed through the graph
// until the model itself mixes its samples, by summing or attending across them. One that reaches
// any output unmixed is a batch, and the axes that it lay along on the way are kept apart.
#include "passes/rewrite/rewrite.h"

#include "ir/descriptor.h"

#include <string.h>

// What a value holds of one suspect.
typedef struct {
  enum { ABSENT, MIXED, APART } state;
  Axes axes;   // when apart: along which of these the samples may change
  bool is_cut; // some were left out, so that mixing these does not mix them all
} Trace;

static Trace lost(const Value *value) {
  return (Trace){APART, axes_between(0, value->shape.rank), true};
}

static Axes mixed_axes(const Node *node, int slot) {
  const Descriptor *d = node_descriptor(node);
  return d->mixed_axes ? d->mixed_axes(node, slot) : 0;
}

// An axis covers the strides from its own to the next one's, and goes to those that share any.
static Axes reshape_axes(Axes axes, Shape from, Shape to) {
  const Layout before = layout_row_major(from), after = layout_row_major(to);
  Axes reshaped = 0;
  for (int i = 0; i < from.rank; i++)
    for (int o = 0; o < to.rank && axes_have(axes, i); o++) {
      const bool is_outside =
          extent_divides(extent_mul(before.strides[i], from.dims[i]), after.strides[o], NULL);
      const bool is_inside =
          extent_divides(extent_mul(after.strides[o], to.dims[o]), before.strides[i], NULL);
      if (!is_outside && !is_inside) reshaped |= axis_bit(o);
    }
  return reshaped;
}

// Moves a trace from an input's axes to those of the first output that follow them.
static Trace follow_axes(const Node *node, int slot, Trace trace) {
  const Value *input = node_input(node, slot), *output = node_output(node, 0);
  Trace moved = {APART, 0, trace.is_cut};
  Axes followed = 0;
  for (int axis = 0; axis < output->shape.rank; axis++) {
    const int from = node_splits(node, axis) ? node_reach(node, axis, slot).axis : ALL_OF_IT;
    if (from < 0 || !axes_have(trace.axes, from)) continue;
    followed |= axis_bit(from);
    moved.axes |= axis_bit(axis);
    moved.is_cut |=
        node->primitive == PRIM_SLICE && output->shape.dims[axis] != input->shape.dims[from];
  }
  return followed == trace.axes ? moved : lost(output);
}

static Trace follow(const Node *node, int slot, Trace trace) {
  const Value *input = node_input(node, slot), *output = node_output(node, 0);
  for (int axis = 0; axis < input->shape.rank; axis++)
    if (input->shape.dims[axis] == 1) trace.axes &= ~axis_bit(axis);
  if (node->primitive == PRIM_CONCAT) {
    trace.axes |= axis_bit(node->as.along.axis);
  } else if (node->primitive == PRIM_RESHAPE) {
    trace.axes = reshape_axes(trace.axes, input->shape, output->shape);
  } else {
    const Axes left = trace.axes & ~mixed_axes(node, slot);
    if (trace.axes && !left && !trace.is_cut) return (Trace){MIXED};
    trace = follow_axes(node, slot, (Trace){APART, left, trace.is_cut});
  }
  return trace;
}

// These fill different parts of a result from different inputs, or do not say how they fill it.
static bool is_opaque(const Node *node) {
  return node->regions[0] || node_descriptor(node)->updates_input;
}

static void trace_node(Trace *traces, const Node *node, Values reads) {
  Trace apart = {ABSENT};
  bool any_mixed = false;
  for (int slot = 0; slot < reads.count; slot++) {
    Trace trace = reads.items[slot] ? traces[reads.items[slot]->id] : (Trace){ABSENT};
    if (trace.state == APART)
      trace = is_opaque(node) ? lost(node_output(node, 0)) : follow(node, slot, trace);
    any_mixed |= trace.state == MIXED;
    if (trace.state == APART)
      apart = (Trace){APART, apart.axes | trace.axes, apart.is_cut || trace.is_cut};
  }
  const bool reads_all = !is_opaque(node) && !node_descriptor(node)->parts;
  const Trace result = any_mixed && (reads_all || apart.state == ABSENT) ? (Trace){MIXED} : apart;
  for (int i = 0; i < node->outputs.count; i++)
    traces[node_output(node, i)->id] =
        i > 0 && result.state == APART ? lost(node_output(node, i)) : result;
}

// Takes the axes that `suspect` lies along from every product, unless the model mixes it.
static void examine(Graph *graph, Trace *traces, const Value *input, Axes suspect) {
  const PoolMark mark = pool_mark(graph->cx);
  memset(traces, 0, (size_t)graph->value_count * sizeof *traces);
  traces[input->id] = (Trace){APART, suspect};
  FOR_EACH_NODE (node, graph->body)
    if (node->outputs.count)
      trace_node(traces, node, node->regions[0] ? node_reads(graph->cx, node) : node->inputs);
  pool_rewind(graph->cx, mark);

  const Values results = region_results(graph->body);
  bool is_batch = false;
  for (int i = 0; i < results.count; i++) is_batch |= traces[results.items[i]->id].state == APART;
  FOR_EACH_NODE (node, graph->body) {
    if (!is_batch || node->primitive != PRIM_MATMUL) continue;
    const Trace rows = traces[node_input(node, MATMUL_A)->id];
    const int added = node_output(node, 0)->shape.rank - node_input(node, MATMUL_A)->shape.rank;
    if (rows.state == APART) node->as.matmul.within_sample &= ~(rows.axes << added);
  }
}

// Products in loops and branches are left with no rows that may be mixed. So are those of a
// training step, whose loss mixes every batch.
void find_samples(Graph *graph, const Target *target) {
  if (!target->spends_freely || graph_trains(graph)) return;
  FOR_EACH_NODE (node, graph->body)
    if (node->primitive == PRIM_MATMUL)
      node->as.matmul.within_sample = axes_between(0, node_output(node, 0)->shape.rank - 1);
  Trace *traces = NEW_ARRAY(graph->cx, Trace, graph->value_count);
  for (int i = 0; i < graph->body->parameters.count; i++) {
    const Value *input = graph->body->parameters.items[i];
    if (shape_count(input->shape) == 0) continue;
    examine(graph, traces, input, 0);
    for (int axis = 0; axis < input->shape.rank; axis++)
      if (input->shape.dims[axis] > 1) examine(graph, traces, input, axis_bit(axis));
  }
}
