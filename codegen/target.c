#include "codegen/emit.h"
#include "codegen/generic/generic.h"

// One set of figures for all processors and one for all cards, so that a plan does not depend on
// the machine that made it.
static Speeds cpu_speeds(int threads) {
  return (Speeds){.macs_per_ns = 70.0 * threads,
                  .byte_macs_per_ns = 200.0 * threads,
                  .operations_per_ns = 30.0 * threads,
                  .step_ns = threads > 1 ? 2000 : 300,
                  .rows_at_once = 6,
                  .near_bytes = 768 << 10,
                  .far_bytes = 12 << 20,
                  .near_bytes_per_ns = 150.0 * threads,
                  .far_bytes_per_ns = 70,
                  .memory_bytes_per_ns = 35,
                  .streamed_bytes_per_ns = 15,
                  .load_ns = 800,
                  .tiles_unasked = true};
}

static const Speeds gpu_speeds = {.macs_per_ns = 15000,
                                  .byte_macs_per_ns = 60000,
                                  .operations_per_ns = 10000,
                                  .step_ns = 4000,
                                  .rows_at_once = 128,
                                  .near_bytes = 0,
                                  .far_bytes = 32 << 20,
                                  .near_bytes_per_ns = 4000,
                                  .far_bytes_per_ns = 4000,
                                  .memory_bytes_per_ns = 2000,
                                  .streamed_bytes_per_ns = 25,
                                  .load_ns = 2000};

const Target *target_create(Context *cx, const TargetOptions *options) {
  Target *target = NEW(cx, Target);
  target->spends_workspace = options->spends_workspace;
  target->weight_format = options->weight_format;
  target->cache_format = options->cache_format;
  target->trains = options->trains;
  target->spends_freely = options->spends_freely;
  if (options->device == DEVICE_CUDA)
    cuda_target_fill(cx, options, target);
  else
    cpu_target_fill(cx, options, target);

  target->speeds = options->device == DEVICE_CUDA ? gpu_speeds : cpu_speeds(target->threads);

  static const Kernel *const generic[] = {
      &generic_map,        &generic_check, &generic_guard,     &generic_reduce,
      &generic_scan,       &generic_sort,  &generic_load_rows, &generic_gather,
      &generic_scatter,    &generic_conv,  &generic_pool,      &generic_sizes,
      &generic_measure,    &generic_blend, &generic_unpool,    &generic_weight_gradient,
      &generic_all_reduce,
  };
  for (int i = 0; i < COUNT_OF(generic); i++) PUSH(cx, &target->kernels, generic[i]);
  return target;
}
