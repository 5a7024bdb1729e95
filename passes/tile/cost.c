#include "passes/tile/cost.h"

#include <math.h>

double transfer_ns(const Speeds *speeds, double bytes, int64_t working_bytes) {
  if (working_bytes <= speeds->near_bytes) return bytes / speeds->near_bytes_per_ns;
  return bytes / (working_bytes <= speeds->far_bytes ? speeds->far_bytes_per_ns
                                                     : speeds->memory_bytes_per_ns);
}

// What every tile reads in full: a product's weights, or an attention's keys and values.
int64_t task_weight_bytes(const Task *task) {
  const Node *node = task->node;
  if (!node_descriptor(node)->product) return 0;
  const unsigned reread = node_descriptor(node)->product(node).reread_slots;
  int64_t bytes = 0;
  for (int slot = 1; slot < node->inputs.count; slot++) {
    const Value *input = node_input(node, slot);
    if (input && (input->constant || reread >> slot & 1)) bytes += value_bytes(input);
  }
  return bytes;
}

static double product_ns(const Speeds *speeds, const Node *node, double share) {
  const ProductForm form = node_descriptor(node)->product(node);
  const Shape shape = node_output(node, 0)->shape;
  const double elements = (double)shape_count(shape) * share;
  const double rows = elements / (double)shape.dims[form.columns_axis];
  const double rows_at_once = (double)speeds->rows_at_once * (double)form.rounds;
  // On average half a register tile goes unused. Storing a sum costs about as much as 16 terms.
  const double padded_rows = fmax(rows + rows_at_once / 2, rows_at_once);
  return elements * padded_rows / rows * (form.terms + 16) / speeds->macs_per_ns;
}

static double arithmetic_ns(const Speeds *speeds, const Node *node, double share) {
  enum { A_FEW = 4 };
  const Descriptor *descriptor = node_descriptor(node);
  if (descriptor->product) return product_ns(speeds, node, share);
  const int64_t depth = descriptor->depth            ? descriptor->depth(node)
                        : descriptor->has_expression ? node_expression(node)->count
                                                     : A_FEW;
  return (double)shape_count(node_output(node, 0)->shape) * share * (double)depth /
         speeds->operations_per_ns;
}

double task_ns(const Sequence *s, const Task *task, double share, int64_t working_bytes) {
  const Speeds *speeds = &s->target->speeds;
  const Node *node = task->node;
  if (node->outputs.count == 0 || value_bytes(node_output(node, 0)) == 0) return 0;
  double bytes = (double)value_bytes(node_output(node, 0));
  for (int slot = 0; slot < node->inputs.count; slot++)
    if (node_input(node, slot) && !node_input(node, slot)->constant)
      bytes += (double)value_bytes(node_input(node, slot));
  return speeds->step_ns + arithmetic_ns(speeds, node, share) +
         transfer_ns(speeds, bytes * share, working_bytes);
}

double whole_task_ns(const Sequence *s, const Task *task) {
  return task_ns(s, task, 1, task->peak) +
         transfer_ns(&s->target->speeds, (double)task_weight_bytes(task), INT64_MAX);
}
