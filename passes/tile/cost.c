// Estimates of time: arithmetic at the target's rate, plus data at the rate of the cache that holds
// it, plus a price for starting a kernel. Small tiles lose by filling no whole register tile, by
// reading their weights again and by many starts, and win by staying in the cache.
#include "ir/descriptor.h"
#include "passes/tile/sequence.h"

#include <math.h>

double transfer_ns(const Speeds *speeds, double bytes, int64_t working_bytes) {
  if (working_bytes <= speeds->near_bytes) return bytes / speeds->near_bytes_per_ns;
  return bytes / (working_bytes <= speeds->far_bytes ? speeds->far_bytes_per_ns
                                                     : speeds->memory_bytes_per_ns);
}

static bool is_product(const Node *node) {
  return node->primitive == PRIM_MATMUL || node->primitive == PRIM_CONV ||
         node->primitive == PRIM_ATTENTION || node->primitive == PRIM_RECURRENT;
}

// What every tile reads in full: a product's weights, or an attention's keys and values.
int64_t task_weight_bytes(const Task *task) {
  int64_t bytes = 0;
  for (int slot = 1; is_product(task->node) && slot < task->node->inputs.count; slot++) {
    const Value *input = node_input(task->node, slot);
    if (input &&
        (input->constant || (task->node->primitive == PRIM_ATTENTION && slot != ATTENTION_MASK)))
      bytes += value_bytes(input);
  }
  return bytes;
}

static double product_ns(const Speeds *speeds, const Node *node, double share) {
  const Shape shape = node_output(node, 0)->shape;
  const double elements = (double)shape_count(shape) * share;
  const double rows =
      elements / (double)shape.dims[node->primitive == PRIM_CONV ? 1 : shape.rank - 1];
  double depth = (double)descriptor_of(node->primitive)->depth(node),
         rows_at_once = (double)speeds->rows_at_once;
  if (node->primitive == PRIM_RECURRENT) {
    // Each step of time is a product of its own.
    const Value *w = node_input(node, RECURRENT_W);
    depth = (depth + (w ? (double)shape_count(w->shape) : 0)) / (double)shape.dims[2];
    rows_at_once *= (double)shape.dims[0];
  }
  if (node->primitive == PRIM_CONV && node->as.conv.transposed)
    for (int i = 0; i < node->as.conv.window.rank; i++)
      depth /= (double)node->as.conv.window.stride[i];
  // On average half a register tile goes unused. Storing a sum costs about as much as 16 terms.
  const double padded_rows = fmax(rows + rows_at_once / 2, rows_at_once);
  return elements * padded_rows / rows * (depth + 16) / speeds->macs_per_ns;
}

double task_ns(const Sequence *s, const Task *task, double share, int64_t working_bytes) {
  const Speeds *speeds = &s->target->speeds;
  const Node *node = task->node;
  if (node->outputs.count == 0 || value_bytes(node_output(node, 0)) == 0) return 0;
  const Descriptor *descriptor = descriptor_of(node->primitive);
  double bytes = (double)value_bytes(node_output(node, 0));
  for (int slot = 0; slot < node->inputs.count; slot++)
    if (node_input(node, slot) && !node_input(node, slot)->constant)
      bytes += (double)value_bytes(node_input(node, slot));
  const double depth = descriptor->depth             ? (double)descriptor->depth(node)
                       : node->primitive == PRIM_MAP ? node->as.map.count
                                                     : 4;
  const double arithmetic = is_product(node) ? product_ns(speeds, node, share)
                                             : (double)shape_count(node_output(node, 0)->shape) *
                                                   share * depth / speeds->operations_per_ns;
  return speeds->step_ns + arithmetic + transfer_ns(speeds, bytes * share, working_bytes);
}
