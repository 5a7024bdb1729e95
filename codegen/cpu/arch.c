// The table of instruction sets. Its vector shapes must be those of runtime/cpu/vector.h, which
// generated code asserts.
#include "codegen/cpu/arch.h"

#include <string.h>

#if defined(__x86_64__)
#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>
#elif defined(__aarch64__)
#include <sys/auxv.h>
#endif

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

static const CpuExtension extensions[] = {
    {"x86-64-v4", "amx", (const char *const[]){"-mavx512vnni", "-mamx-tile", "-mamx-int8", NULL}},
    {"x86-64-v4", "vnni", (const char *const[]){"-mavx512vnni", NULL}},
    {"x86-64-v3", "vnni", (const char *const[]){"-mavxvnni", NULL}},
    {"aarch64", "dotprod", (const char *const[]){"-march=armv8.2-a+dotprod", NULL}},
};

#if defined(__x86_64__)

static bool has_avx_vnni(void) {
  enum { LEAF = 7, SUBLEAF = 1, AVX_VNNI = 1 << 4 };
  unsigned features = 0, unused;
  __get_cpuid_count(LEAF, SUBLEAF, &features, &unused, &unused, &unused);
  return features & AVX_VNNI;
}

// Linux says whether it would let a process use the tiles.
static bool has_amx(void) {
  enum { LEAF = 7, AMX_INT8 = 1 << 25, GET_SUPPORTED_STATES = 0x1021, TILE_DATA = 1 << 18 };
  unsigned features = 0, unused;
  uint64_t states = 0;
  __get_cpuid_count(LEAF, 0, &unused, &unused, &unused, &features);
  return features & AMX_INT8 && !syscall(SYS_arch_prctl, GET_SUPPORTED_STATES, &states) &&
         states & TILE_DATA;
}

static const char *native_name(void) {
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") ||
      !__builtin_cpu_supports("bmi2"))
    return "generic";
  bool wide = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
              __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw");
  if (!wide) return has_avx_vnni() ? "x86-64-v3+vnni" : "x86-64-v3";
  if (!__builtin_cpu_supports("avx512vnni")) return "x86-64-v4";
  return has_amx() ? "x86-64-v4+amx" : "x86-64-v4+vnni";
}

#elif defined(__aarch64__)

static const char *native_name(void) {
  return getauxval(AT_HWCAP) & HWCAP_ASIMDDP ? "aarch64+dotprod" : "aarch64";
}

#else

static const char *native_name(void) { return "generic"; }

#endif

static const CpuArch *arch_named(const char *name) {
  for (int i = 0; i < COUNT_OF(archs); i++)
    if (strcmp(name, archs[i].name) == 0) return &archs[i];
  return NULL;
}

const CpuArch *cpu_arch_find(Context *cx, const char *name) {
  if (!name || strcmp(name, "native") == 0) name = native_name();
  if (arch_named(name)) return arch_named(name);
  for (const CpuExtension *more = extensions; more < extensions + COUNT_OF(extensions); more++) {
    if (strcmp(name, pool_format(cx, "%s+%s", more->arch, more->name)) != 0) continue;
    CpuArch *arch = pool_copy(cx, arch_named(more->arch), 1, sizeof *arch);
    arch->extension = more;
    return arch;
  }
  fail_with(
      cx, STATUS_BAD_USAGE,
      "unknown --arch '%s' for the CPU: use native, x86-64-v3, x86-64-v4, aarch64 or generic; "
      "or for quantised models x86-64-v3+vnni, x86-64-v4+vnni, x86-64-v4+amx or aarch64+dotprod",
      name);
}
