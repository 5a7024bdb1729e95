// Such a slice would come between attention's scores and their softmax, or a product and its
// residual. It moves only along values with one reader, and so never lands within another pattern.
#include "passes/rewrite/shorten.h"

#include "ir/descriptor.h"

enum { MOST_HOPS = 6 };

static bool is_arithmetic(const Node *node) {
  const ScalarOp op = node_scalar_op(node);
  return op == OP_ADD || op == OP_SUB || op == OP_MUL || op == OP_DIV || op == OP_SELECT;
}

// Weights stay whole, since a kernel packs them.
static bool leads_to_a_product(const Region *region, const Value *x, int axis, int hops) {
  const Node *node = x->producer;
  if (hops == MOST_HOPS || !node || node->parent != region || x->use_count != 1 ||
      !node_splits(node, axis))
    return false;
  if (node->primitive == PRIM_MATMUL)
    return !node_input(node, MATMUL_B)->constant ||
           node_reach(node, axis, MATMUL_B).axis == ALL_OF_IT;
  for (int slot = 0; is_arithmetic(node) && slot < node->inputs.count; slot++) {
    const int own = node_reach(node, axis, slot).axis;
    if (own != ALL_OF_IT && leads_to_a_product(region, node_input(node, slot), own, hops + 1))
      return true;
  }
  return false;
}

static Value *build_shortened(Builder b, const Node *node, int axis, Extent extent, int hops) {
  b.origins = node->origins;
  Values inputs = {0};
  for (int slot = 0; slot < node->inputs.count; slot++) {
    Value *input = node_input(node, slot);
    const int own = input ? node_reach(node, axis, slot).axis : ALL_OF_IT;
    if (own != ALL_OF_IT)
      input = is_arithmetic(node) && leads_to_a_product(b.region, input, own, hops + 1)
                  ? build_shortened(b, input->producer, own, extent, hops + 1)
                  : build_narrow(&b, input, own, 0, extent);
    PUSH(b.graph->cx, &inputs, input);
  }
  return build_node(&b, node->primitive, &node->as, inputs).items[0];
}

Value *shorten_product(Builder *b, const Node *slice) {
  if (slice->primitive != PRIM_SLICE) return NULL;
  const Value *x = node_input(slice, 0);
  const SliceAttributes *as = &slice->as.slice;
  for (int axis = 0; axis < x->shape.rank; axis++) {
    const Extent extent = as->extents.dims[axis];
    if (extent_varies(extent) && extent != x->shape.dims[axis] && as->starts.dims[axis] == 0 &&
        as->steps.dims[axis] == 1 && leads_to_a_product(b->region, x, axis, 0))
      return build_slice(b, build_shortened(*b, x->producer, axis, extent, 0), as->starts,
                         as->steps, as->extents);
  }
  return NULL;
}
