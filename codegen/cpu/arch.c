// The table of instruction sets. Its vector shapes must be those of runtime/cpu/vector.h, which
// generated code asserts.
#include "codegen/cpu/arch.h"

#include <string.h>

// Nothing is contracted or reassociated, so a result does not depend on how a loop was vectorised.
#define FLAGS(...)                                                                                 \
  (const char *const[]) {                                                                          \
    "-O3", "-ffp-contract=off", "-fno-math-errno", "-fno-trapping-math", __VA_ARGS__               \
  }

static const CpuArch archs[] = {
    {"x86-64-v4", "x86_64", FLAGS("-march=x86-64-v4", "-mprefer-vector-width=512", NULL), 16, 4},
    {"x86-64-v3", "x86_64", FLAGS("-march=x86-64-v3", NULL), 8, 2},
    {"aarch64", "aarch64", FLAGS("-march=armv8-a", NULL), 4, 4},
    {"generic", NULL, FLAGS("-DAC_PORTABLE", NULL), 4, 2},
};

static const char *native_name(void) {
#if defined(__x86_64__)
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") ||
      !__builtin_cpu_supports("bmi2"))
    return "generic";
  bool wide = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
              __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw");
  return wide ? "x86-64-v4" : "x86-64-v3";
#elif defined(__aarch64__)
  return "aarch64";
#else
  return "generic";
#endif
}

const CpuArch *cpu_arch_find(Context *cx, const char *name) {
  if (!name || strcmp(name, "native") == 0) name = native_name();
  for (int i = 0; i < COUNT_OF(archs); i++)
    if (strcmp(name, archs[i].name) == 0) return &archs[i];
  fail_with(cx, STATUS_BAD_USAGE,
            "unknown --arch '%s' for the CPU: use native, x86-64-v3, x86-64-v4, aarch64 or generic",
            name);
}
