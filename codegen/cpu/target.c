// The CPU as the passes see it.
#include "codegen/cpu/arch.h"
#include "codegen/emit.h"

void cpu_target_fill(Context *cx, const TargetOptions *options, Target *target) {
  const CpuArch *arch = cpu_arch_find(cx, options->arch);
  target->device = DEVICE_CPU;
  target->arch = arch->name;
  target->details = arch;
  target->threads = options->threads > 1 ? options->threads : 1;
  target->precision = PRECISION_FP32;
  target->alignment = 64;
}
