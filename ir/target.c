#include "ir/target.h"

#include "ir/part.h"

#include <string.h>

bool node_reads_few_rows(const Node *node) {
  enum { LARGE_TABLE = 8 << 20, UNREAD_SHARE = 32 };
  if (node->primitive != PRIM_GATHER || node->as.along.axis != 0 || node->inputs.count != 2)
    return false;
  const Value *table = node_input(node, 0);
  FOR_EACH_USE (use, table)
    if (use->node->primitive != PRIM_GATHER) return false;
  return table->constant && value_bytes(table) >= LARGE_TABLE &&
         value_bytes(table) / UNREAD_SHARE >= value_bytes(node_output(node, 0));
}

bool kernel_takes(const Target *target, const Kernel *kernel, const Node *node) {
  StandIn room;
  return kernel->primitive == node->primitive &&
         (!kernel->accepts || kernel->accepts(target, node_stand_in(node, &room)));
}

const Kernel *target_select(const Target *target, const Node *node) {
  const Kernel *preferred = table_get(&target->preferred_kernels, node_name(node));
  if (preferred && kernel_takes(target, preferred, node)) return preferred;
  for (int i = 0; i < target->kernels.count; i++)
    if (kernel_takes(target, target->kernels.items[i], node)) return target->kernels.items[i];
  return NULL;
}

const char *cost_name(const Target *target, const Node *node) {
  const Kernel *kernel = target_select(target, node);
  return kernel ? kernel->name : primitive_name(node->primitive);
}

const KernelCost *cost_called(KernelCosts costs, const char *name) {
  for (int i = 0; i < costs.count; i++)
    if (strcmp(costs.items[i].name, name) == 0) return &costs.items[i];
  return NULL;
}

KernelNeeds kernel_needs(Context *cx, const Target *target, const Kernel *kernel,
                         const Node *node) {
  KernelNeeds needs = {NEW_ARRAY(cx, OperandNeeds, node->inputs.count),
                       NEW_ARRAY(cx, OperandNeeds, node->outputs.count)};
  StandIn room;
  if (kernel && kernel->needs) kernel->needs(cx, target, node_stand_in(node, &room), &needs);
  needs.preferred_workspace = max_i64(needs.preferred_workspace, needs.least_workspace);
  return needs;
}

Target *target_without_luxuries(Context *cx, const Target *target) {
  Target *frugal = pool_copy(cx, target, 1, sizeof *target);
  frugal->is_frugal = true;
  frugal->kernels.items = NULL;
  frugal->kernels.count = frugal->kernels.capacity = 0;
  for (int i = 0; i < target->kernels.count; i++)
    if (!target->kernels.items[i]->is_luxury) PUSH(cx, &frugal->kernels, target->kernels.items[i]);
  return frugal;
}
