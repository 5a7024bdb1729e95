#include "ir/target.h"

const Kernel *target_select(const Target *target, const Node *node) {
  for (int i = 0; i < target->kernels.count; i++) {
    const Kernel *kernel = target->kernels.items[i];
    if (kernel->primitive == node->primitive && (!kernel->accepts || kernel->accepts(target, node)))
      return kernel;
  }
  return NULL;
}

KernelNeeds kernel_needs(Context *cx, const Target *target, const Kernel *kernel,
                         const Node *node) {
  KernelNeeds needs = {NEW_ARRAY(cx, OperandNeeds, node->inputs.count),
                       NEW_ARRAY(cx, OperandNeeds, node->outputs.count)};
  if (kernel && kernel->needs) kernel->needs(cx, target, node, &needs);
  needs.preferred_workspace = max_i64(needs.preferred_workspace, needs.least_workspace);
  return needs;
}
