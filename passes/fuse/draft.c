#include "passes/fuse/draft.h"

#include <math.h>

Draft draft_of(const Node *node) {
  Draft draft = {node->as};
  for (int slot = 0; slot < node->inputs.count; slot++) draft.inputs[slot] = node_input(node, slot);
  return draft;
}

bool draft_keeps_kernel(const Target *target, const Node *node, Draft *draft) {
  Node trial = *node;
  trial.as = draft->as;
  trial.inputs.items = draft->inputs;
  const Kernel *kernel = target_select(target, &trial);
  return kernel && kernel == target_select(target, node);
}

Value *draft_build(Builder *b, const Node *node, Draft *draft) {
  return build_node(b, node->primitive, &draft->as, (Values){draft->inputs, node->inputs.count})
      .items[0];
}

Activation activation_of(const Match *match, const Node *node) {
  Activation result = {node_scalar_op(node),
                       match_get(match, ALPHA) ? match_number(match, ALPHA) : 0,
                       match_get(match, BETA) ? match_number(match, BETA) : 0};
  if (result.op == OP_MIN) return (Activation){OP_CLAMP, -INFINITY, result.beta};
  if (result.op != OP_MAX) return result;
  return result.alpha == 0 ? (Activation){OP_RELU} : (Activation){OP_CLAMP, result.alpha, INFINITY};
}
