// Softplus is spelled relu(x) + log1p(exp(-|x|)), which cannot overflow. At zero its two kinks
// cancel and their conventional slopes do not, so it is differentiated as a whole.
#include "passes/gradient/sweep.h"

// The operand of `x`, if `op` makes that; NULL otherwise, and for NULL.
static Value *undo(ScalarOp op, const Value *x) {
  return x && node_scalar_op(x->producer) == op ? node_input(x->producer, 0) : NULL;
}

Value *softplus_operand(const Node *node) {
  if (node_scalar_op(node) != OP_ADD) return NULL;
  Value *x = undo(OP_RELU, node_input(node, 0));
  const Value *decay = undo(OP_LOG1P, node_input(node, 1));
  return x == undo(OP_ABS, undo(OP_NEG, undo(OP_EXP, decay))) ? x : NULL;
}
