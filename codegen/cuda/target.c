// A CUDA card as the passes see it.
#include <string.h>

#include "codegen/cuda/narrow.h"
#include "codegen/cuda/probe.h"
#include "runtime/cuda/late.h"

// "sm_80", "sm_90a", "sm_120".
static bool is_arch(const char *name) {
  if (strncmp(name, "sm_", 3) != 0) return false;
  size_t digits = strspn(name + 3, "0123456789");
  const char *suffix = name + 3 + digits;
  return (digits == 2 || digits == 3) && (!*suffix || (strchr("af", *suffix) && !suffix[1]));
}

static const char *checked_arch(Context *cx, const char *name) {
  if (!name || strcmp(name, "native") == 0) return NULL;
  if (!is_arch(name))
    fail_with(cx, STATUS_BAD_USAGE, "unknown --arch '%s' for CUDA: use sm_80, sm_90 and so on",
              quote_for_terminal(cx, name));
  return name;
}

#define FOR(primitive) ((uint64_t)1 << PRIM_##primitive)

// Those of runtime/cuda/tuning.h that no plan depends on. Fewer blocks mean more outputs a thread.
static const Tunable tunables[] = {
    {"AC_BLOCK_THREADS", UINT64_MAX, {128, 512}},
    {"AC_MAX_BLOCKS", UINT64_MAX, {256, 1024, 4096}},
    {"AC_TILE_ROWS", FOR(MATMUL) | FOR(CONV), {32, 128}},
    {"AC_TILE_DEPTH", FOR(MATMUL) | FOR(CONV) | FOR(ATTENTION), {8, 32}},
    {"AC_ROW_THREADS", FOR(SOFTMAX) | FOR(NORMALIZE), {64, 256}},
    {"AC_WARP_ROW_LIMIT", FOR(SOFTMAX) | FOR(NORMALIZE), {256, 4096}},
    {"AC_ATTENTION_QUERIES", FOR(ATTENTION), {16, 64}},
    {"AC_ATTENTION_WARPS", FOR(ATTENTION), {2, 8}},
};

void cuda_target_fill(Context *cx, const TargetOptions *options, Target *target) {
  static const Kernel *const kernels[] = {
      &cuda_depthwise_kernel,
      &cuda_conv_kernel,
      &cuda_pool_kernel,
      &cuda_matmul_kernel,
      &cuda_narrow_depthwise_kernel,
      &cuda_narrow_conv_kernel,
      &cuda_narrow_matmul_kernel,
      &cuda_softmax_kernel,
      &cuda_normalize_kernel,
      &cuda_attention_kernel,
      &cuda_recurrent_kernel,
      &cuda_reduce_kernel,
      &cuda_scan_kernel,
      &cuda_sort_kernel,
      &cuda_scatter_kernel,
      &cuda_lookup_kernel,
      &cuda_filter_gradient_kernel,
      &cuda_weight_gradient_kernel,
      &cuda_channel_sums_kernel,
      &cuda_unpool_kernel,
      &cuda_norm_gradient_kernel,
      &cuda_attention_gradient_kernel,
      &cuda_unwind_kernel,
      &cuda_map_kernel,
  };
  target->device = DEVICE_CUDA;
  target->arch = checked_arch(cx, options->arch);
  target->threads = 1;
  target->precision = options->precision;
  target->alignment = AC_CUDA_ALIGNMENT;
  target->late_bytes = AC_CUDA_LATE_SIZES * (int64_t)sizeof(int64_t);
  target->joins_projections = true;
  target->weight_order = conv_trained_order;
  target->tunables = tunables;
  target->tunable_count = COUNT_OF(tunables);
  for (int i = 0; i < COUNT_OF(kernels); i++) PUSH(cx, &target->kernels, kernels[i]);

  CudaDetails *details = NEW(cx, CudaDetails);
  details->allows_cudnn = context_enabled(cx, "cudnn");
  details->allows_cublas = context_enabled(cx, "cublas");
  if (details->allows_cudnn && options->spends_workspace)
    details->probe = cudnn_probe_open(cx, target->arch, options->precision == PRECISION_TF32);
  target->details = details;
}
