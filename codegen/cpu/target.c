// The CPU as the passes see it.
#include "codegen/cpu/kernels.h"

static const Kernel *const kernels[] = {
    &cpu_strassen, &cpu_matmul,  &cpu_depthwise, &cpu_winograd,  &cpu_conv,
    &cpu_pool,     &cpu_softmax, &cpu_normalize, &cpu_attention, &cpu_recurrent};

void cpu_target_fill(Context *cx, const TargetOptions *options, Target *target) {
  const CpuArch *arch = cpu_arch_find(cx, options->arch);
  target->device = DEVICE_CPU;
  target->arch = arch->name;
  target->details = arch;
  target->threads = options->threads > 1 ? options->threads : 1;
  target->precision = PRECISION_FP32;
  target->alignment = 64;
  target->folds_conv_input = true;
  for (int i = 0; i < COUNT_OF(kernels); i++) PUSH(cx, &target->kernels, kernels[i]);
}
