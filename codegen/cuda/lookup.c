// A gather of columns from weights that a product has packed, as a tied embedding is. They lie by
// columns, so the loop nest reads them as it would the rows of a table.
#include "codegen/cuda/kernels.h"
#include "codegen/generic/generic.h"

static bool lookup_accepts(const Target *target, const Node *node) {
  (void)target;
  const Value *table = node_input(node, 0);
  if (!table->constant || table->shape.rank != 2 || node->as.along.axis != 1) return false;
  FOR_EACH_USE (use, table) {
    const Primitive reader = use->node->primitive;
    if ((reader == PRIM_MATMUL && use->slot == MATMUL_B) ||
        (reader == PRIM_NARROW_MATMUL && use->slot >= NARROW_WEIGHTS && use->slot <= NARROW_ZERO))
      return true;
  }
  return false;
}

static void lookup_needs(Context *cx, const Target *target, const Node *node, KernelNeeds *out) {
  (void)cx, (void)target;
  cuda_need_packed(node, 0, CUDA_BY_COLUMNS, out);
  out->outputs[0].unit_axes = axis_bit(0);
}

static void lookup_emit(Emitter *e, const Step *step) {
  Step packed = *step;
  packed.inputs = pool_copy(e->cx, step->inputs, step->input_count, sizeof *step->inputs);
  packed.inputs[0] = cuda_packed(step->inputs, cuda_order_columns(2));
  generic_gather.emit(e, &packed);
}

const Kernel cuda_lookup_kernel = {"cuda_lookup", PRIM_GATHER,       lookup_accepts,
                                   lookup_needs,  cuda_pack_columns, lookup_emit};
