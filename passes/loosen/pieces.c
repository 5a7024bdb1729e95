#include "passes/loosen/loosen.h"

Value *build_piece(Builder *b, const Node *node, int axis, Range range, TakeRange *take,
                   void *state) {
  Values inputs = {0};
  for (int slot = 0; slot < node->inputs.count; slot++) {
    Value *input = node_operand(node, axis, slot);
    const Reach reach = input ? node_reach(node, axis, slot) : (Reach){ALL_OF_IT};
    if (reach.axis != ALL_OF_IT)
      input = take(b, state, input, reach.axis, reach_range(&reach, range));
    PUSH(b->graph->cx, &inputs, input);
  }
  return build_range(b, node, axis, range, inputs).items[0];
}
