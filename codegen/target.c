#include "codegen/emit.h"
#include "codegen/generic/generic.h"

const Target *target_create(Context *cx, const TargetOptions *options) {
  Target *target = NEW(cx, Target);
  target->spends_workspace = options->spends_workspace;
  if (options->device == DEVICE_CUDA)
    cuda_target_fill(cx, options, target);
  else
    cpu_target_fill(cx, options, target);

  static const Kernel *const generic[] = {
      &generic_map,    &generic_check,   &generic_reduce, &generic_scan, &generic_sort,
      &generic_gather, &generic_scatter, &generic_conv,   &generic_pool,
  };
  for (int i = 0; i < COUNT_OF(generic); i++) PUSH(cx, &target->kernels, generic[i]);
  return target;
}
