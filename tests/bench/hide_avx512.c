// Preloaded into another runtime, this has it run its AVX2 kernels on a processor with AVX-512.
// Linux turns each CPUID instruction into a signal, whose handler answers without the wider sets.
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif

#ifdef __x86_64__
#include <asm/prctl.h>
#include <cpuid.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

enum { FEATURE_LEAF = 7, AMX = 1 << 22 | 1 << 24 | 1 << 25, AVX10 = 1 << 19 };
static const unsigned char cpuid_opcode[] = {0x0f, 0xa2};

static bool allow_cpuid(bool allowed) { return !syscall(SYS_arch_prctl, ARCH_SET_CPUID, allowed); }

static void answer_cpuid(int number, siginfo_t *info, void *context) {
  greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
  if (info->si_code != SI_KERNEL ||
      memcmp((const void *)registers[REG_RIP], cpuid_opcode, sizeof cpuid_opcode) != 0) {
    signal(number, SIG_DFL); // a real fault, which now comes again
    return;
  }
  const unsigned leaf = (unsigned)registers[REG_RAX], subleaf = (unsigned)registers[REG_RCX];
  unsigned a, b, c, d;
  allow_cpuid(true);
  __cpuid_count(leaf, subleaf, a, b, c, d);
  allow_cpuid(false);
  if (leaf == FEATURE_LEAF && subleaf == 0) {
    b &= ~(unsigned)(bit_AVX512F | bit_AVX512DQ | bit_AVX512IFMA | bit_AVX512CD | bit_AVX512BW |
                     bit_AVX512VL);
    c &= ~(unsigned)(bit_AVX512VBMI | bit_AVX512VBMI2 | bit_AVX512VNNI | bit_AVX512BITALG |
                     bit_AVX512VPOPCNTDQ);
    d &= ~(unsigned)(bit_AVX512FP16 | AMX);
  } else if (leaf == FEATURE_LEAF && subleaf == 1) {
    a &= ~(unsigned)bit_AVX512BF16;
    d &= ~(unsigned)AVX10;
  }
  registers[REG_RAX] = a, registers[REG_RBX] = b, registers[REG_RCX] = c, registers[REG_RDX] = d;
  registers[REG_RIP] += sizeof cpuid_opcode;
}

__attribute__((constructor)) static void hide_avx512(void) {
  const struct sigaction action = {.sa_sigaction = answer_cpuid, .sa_flags = SA_SIGINFO};
  if (sigaction(SIGSEGV, &action, NULL) || !allow_cpuid(false)) {
    perror("cannot hide AVX-512");
    _exit(1);
  }
}
#endif
