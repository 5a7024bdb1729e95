// The start-up check. This file gets the kernels' flags, which tell it what to look for.
#include "runtime/cpu/processor.h"

#include <stddef.h>

#ifdef __AMX_INT8__
#include <sys/syscall.h>
#include <unistd.h>

// Linux lets a process use the tiles once it has asked, and refuses where there are none.
enum { REQUEST_STATE = 0x1023, TILE_DATA = 18 };
#endif
#ifdef __AVXVNNI__
#include <cpuid.h>
#endif
#ifdef __ARM_FEATURE_DOTPROD
#include <sys/auxv.h>
#endif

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
#ifdef __AVX512VNNI__
  if (!__builtin_cpu_supports("avx512vnni")) return "AVX-512 VNNI";
#endif
#ifdef __AVXVNNI__
  unsigned features, b, c, d;
  __cpuid_count(7, 1, features, b, c, d);
  if (!(features & bit_AVXVNNI)) return "AVX-VNNI";
#endif
#ifdef __AMX_INT8__
  if (syscall(SYS_arch_prctl, REQUEST_STATE, TILE_DATA)) return "AMX";
#endif
#ifdef __ARM_FEATURE_DOTPROD
  if (!(getauxval(AT_HWCAP) & HWCAP_ASIMDDP)) return "Arm's dot products";
#endif
  return NULL;
}
