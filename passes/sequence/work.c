// What a task's time depends on.
#include "ir/part.h"
#include "passes/sequence/describe.h"

// In a training step, what else is read again depends on the axis that is cut.
static void describe_product(const Sequence *s, const Node *node, Work *work) {
  const ProductForm form = node_descriptor(node)->product(node);
  work->depth = form.terms;
  work->columns = (double)extent_largest(node_output(node, 0)->shape.dims[form.columns_axis]);
  work->columns_axis = form.columns_axis;
  work->weights_slot = form.weights_slot;
  work->on_bytes = form.on_bytes;
  work->rounds = (double)form.rounds;
  for (int slot = 1; slot < node->inputs.count; slot++) {
    const Value *input = node_input(node, slot);
    if (input && (value_is_weight(input) || (!s->trains && form.reread_slots >> slot & 1)))
      work->weight_bytes += value_bytes(input);
  }
  const Value *weights = node_input(node, form.weights_slot);
  if (node_descriptor(node)->first_state_slot && value_is_weight(weights))
    work->tick_weight_bytes = value_bytes(weights);
}

// In a training step, where weights are not constants, a table counts only by the rows that are
// used. A broadcast counts once.
static int64_t input_bytes(const Sequence *s, const Node *node, int slot) {
  const Value *input = node_input(node, slot);
  if (!input || value_is_weight(input)) return 0;
  if (!s->trains) return value_bytes(input);
  if (slot == 0 && node_descriptor(node)->first_index_slot) return 0;
  return min_i64(value_bytes(input), value_bytes(value_root(input)));
}

static int64_t output_bytes(const Sequence *s, const Node *node, int slot) {
  return s->trains && node_descriptor(node)->updates_input ? 0
                                                           : value_bytes(node_output(node, slot));
}

static int64_t whole_bytes(const Sequence *s, const Task *task, int axis) {
  const Node *node = task->node;
  int64_t bytes = 0;
  for (int slot = 0; slot < node->inputs.count; slot++)
    if (task->links[axis][slot].first.axis == ALL_OF_IT) bytes += input_bytes(s, node, slot);
  for (int i = 0; i < node->outputs.count; i++)
    if (node_output_axis(node, axis, i) == SUMMED_OVER) bytes += output_bytes(s, node, i);
  return bytes;
}

Effort band_effort(const Sequence *s, const Task *task, int axis, int64_t rows) {
  Efforts *efforts = task->work.efforts;
  if (!efforts || axis_is_summed(axis))
    return (Effort){task->work.time_share, task->needs.least_workspace};
  const int64_t i = (rows + axis * (KNOWN_EFFORTS / 3 + 1)) % KNOWN_EFFORTS;
  if (efforts->known[i].rows != rows || efforts->known[i].axis != axis) {
    efforts->known[i].axis = axis;
    efforts->known[i].rows = rows;
    efforts->known[i].effort = efforts->kernel->effort(s->target, task->node, axis, rows);
  }
  return efforts->known[i].effort;
}

static void describe_effort(const Sequence *s, Task *task) {
  const Kernel *kernel = target_select(s->target, task->node);
  if (!kernel || !kernel->effort || (s->trains && node_descriptor(task->node)->first_state_slot))
    return;
  task->work.efforts = NEW(s->graph->cx, Efforts);
  task->work.efforts->kernel = kernel;
  const int64_t all = extent_largest(node_output(task->node, 0)->shape.dims[0]);
  task->work.time_share = band_effort(s, task, 0, all).time;
}

void describe_work(const Sequence *s, Task *task) {
  enum { A_FEW = 4 };
  const Node *node = task->node;
  if (node->outputs.count == 0) return;
  Work *work = &task->work;
  *work = (Work){(double)shape_largest_count(node_output(node, 0)->shape), .depth = A_FEW,
                 .time_share = 1};
  describe_effort(s, task);
  const KernelCosts costs = s->target->speeds.costs;
  if (costs.count) work->cost = cost_called(costs, cost_name(s->target, node));
  for (int i = 0; i < task->end_root - task->first_root; i++)
    work->moved_bytes += (double)output_bytes(s, node, i);
  for (int slot = 0; slot < node->inputs.count; slot++)
    work->moved_bytes += (double)input_bytes(s, node, slot);
  const Descriptor *descriptor = node_descriptor(node);
  if (descriptor->product)
    describe_product(s, node, work);
  else if (descriptor->depth)
    work->depth = (double)descriptor->depth(node);
  else if (descriptor->has_expression)
    work->depth = node_expression(node)->count;
  for (int axis = 0; axis < CUT_AXES; axis++)
    if (task->links[axis]) task->whole_bytes[axis] = whole_bytes(s, task, axis);
}
