// The one primitive through which ranks meet. Having no `reach`, it is never tiled, so every rank
// runs it once a step and in the same order, whatever its sizes. The evaluator is a rank alone.
#include "ir/descriptor.h"

static void infer_all_reduce(Context *cx, const Node *node, Signature *out) {
  const Value *x = node_input(node, 0);
  if (x->shape.rank != 1 || shape_varies(x->shape) || (x->type != TYPE_F32 && x->type != TYPE_F64))
    fail(cx, "a bucket must be a vector of float32 or float64, of a fixed length");
  signature_add(cx, out, x->type, x->shape);
}

static const Tensor *evaluate_all_reduce(Context *cx, const Node *node,
                                         const Tensor *const *inputs) {
  (void)cx, (void)node;
  return inputs[0];
}

const Descriptor all_reduce_descriptor = {
    .name = "all_reduce",
    .slots = 1,
    .required = 1,
    .infer = infer_all_reduce,
    .evaluate = evaluate_all_reduce,
};
