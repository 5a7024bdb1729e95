// The start-up check. This file gets the kernels' flags, which tell it what to look for.
#include "runtime/cpu/processor.h"

#include <stddef.h>

#ifdef __x86_64__
__attribute__((target("arch=x86-64")))
#endif
const char *
ac_missing_instructions(void) {
#ifdef __AVX2__
  __builtin_cpu_init();
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("bmi2")) return "AVX2";
  if (!__builtin_cpu_supports("fma")) return "FMA";
#endif
#ifdef __AVX512F__
  if (!__builtin_cpu_supports("avx512f") || !__builtin_cpu_supports("avx512vl") ||
      !__builtin_cpu_supports("avx512dq") || !__builtin_cpu_supports("avx512bw"))
    return "AVX-512";
#endif
  return NULL;
}
