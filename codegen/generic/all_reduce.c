// A bucket's mean over the ranks, by whichever engine the host was linked with.
#include "codegen/generic/generic.h"

static void all_reduce_needs(Context *cx, const Target *target, const Node *node,
                             KernelNeeds *out) {
  (void)cx, (void)target, (void)node;
  out->outputs[0] = (OperandNeeds){.unit_axes = axis_bit(0), .dense = true};
  out->inputs[0] = out->outputs[0];
  out->inputs[0].overwritable = true;
}

static void emit_all_reduce(Emitter *e, const Step *step) {
  const Value *bucket = step->outputs[0].value;
  const char *to = emit_address(e, &step->outputs[0]), *from = emit_address(e, &step->inputs[0]);
  emit_include(e, "runtime/abi/all_reduce.h");
  emit_call(e, "ac_all_reduce(run, %s, %s, %lld, sizeof(%s))", to, from,
            (long long)shape_number(&bucket->shape, 0), emit_storage_type(bucket->type));
}

const Kernel generic_all_reduce = {"all_reduce", PRIM_ALL_REDUCE, .needs = all_reduce_needs,
                                   .emit = emit_all_reduce};
