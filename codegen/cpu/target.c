// The CPU as the passes see it.
#include "codegen/cpu/kernels.h"

#include <string.h>

static const Kernel *const kernels[] = {
    &cpu_strassen, &cpu_unpacked_matmul,   &cpu_matmul,    &cpu_depthwise,
    &cpu_winograd, &cpu_winograd_unpacked, &cpu_conv,      &cpu_pool,
    &cpu_softmax,  &cpu_normalize,         &cpu_attention, &cpu_recurrent,
    &cpu_lookup,   &cpu_transpose};

static const Kernel *const narrow_kernels[] = {
    &cpu_integer_matmul,  &cpu_integer_depthwise, &cpu_integer_conv,
    &cpu_byte_pool,       &cpu_byte_sum,          &cpu_narrow_matmul,
    &cpu_narrow_winograd, &cpu_narrow_conv,       &cpu_narrow_recurrent};
static const Kernel *const training_kernels[] = {&cpu_depthwise_unpacked, &cpu_conv_unpacked,
                                                 &cpu_depthwise_gradient, &cpu_winograd_gradient,
                                                 &cpu_weight_gradient,    &cpu_channel_sums,
                                                 &cpu_pool_taps,          &cpu_unpool,
                                                 &cpu_normalize_gradient, &cpu_attention_gradient,
                                                 &cpu_recurrent_gradient};

#define KERNELS(...)                                                                               \
  (const char *const[]) { __VA_ARGS__, NULL }
#define PRODUCTS KERNELS("matmul", "conv", "recurrent", "narrow_matmul", "narrow_conv")

// Those of runtime/cpu/tuning.h. No plan depends on them, and no packed weight.
static const Tunable tunables[] = {
    {"AC_PRODUCT_ROWS", UINT64_MAX, {4, 5}, PRODUCTS},
    {"AC_BLOCK_PIXELS", UINT64_MAX, {96, 864}, PRODUCTS},
    {"AC_SLAB_DEPTH", UINT64_MAX, {256, 768}, PRODUCTS},
    {"AC_SLAB_FLOATS", UINT64_MAX, {8 << 10, 96 << 10}, PRODUCTS},
    {"AC_NEAR_FLOATS", UINT64_MAX, {32 << 10, 2 << 20}, KERNELS("recurrent", "narrow_recurrent")},
    {"AC_HAND_OVER_COST", UINT64_MAX, {512, 16 << 10, 128 << 10}, .needs_threads = true},
    {"AC_PIECE_HAND_OVERS", UINT64_MAX, {2, 1024}, .needs_threads = true},
};

static Shape weight_order(const Target *target, const Node *node, int slot) {
  (void)target;
  const bool filters = node->primitive == PRIM_CONV && slot == CONV_WEIGHTS;
  return filters ? *taps_first_order(node->as.conv.window.rank) : (Shape){0};
}

static void add_kernels(Context *cx, Target *target, const Kernel *const *list, int count) {
  for (int i = 0; i < count; i++)
    if (context_enabled(cx, "winograd") || !strstr(list[i]->name, "winograd"))
      PUSH(cx, &target->kernels, list[i]);
}

void cpu_target_fill(Context *cx, const TargetOptions *options, Target *target) {
  const CpuArch *arch = cpu_arch_find(cx, options->arch);
  target->device = DEVICE_CPU;
  target->arch = arch->name;
  target->details = arch;
  target->threads = options->threads > 1 ? options->threads : 1;
  target->precision = PRECISION_FP32;
  target->computes_in_float32 = true;
  target->alignment = 64;
  target->folds_conv_input = true;
  target->weight_order = weight_order;
  target->tunables = tunables;
  target->tunable_count = COUNT_OF(tunables);
  add_kernels(cx, target, kernels, COUNT_OF(kernels));
  add_kernels(cx, target, narrow_kernels, COUNT_OF(narrow_kernels));
  add_kernels(cx, target, training_kernels, COUNT_OF(training_kernels));
}
