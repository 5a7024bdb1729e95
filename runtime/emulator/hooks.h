// What the code that emulator.h puts into a kernel's translation unit calls.
#ifndef ARENAC_RUNTIME_EMULATOR_HOOKS_H
#define ARENAC_RUNTIME_EMULATOR_HOOKS_H

#include <driver_types.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

enum { AC_EMU_WARP = 32 };

typedef struct {
  const void *function;                // only to name it in a fault
  void (*invoke)(const void *closure); // runs one thread
  const void *closure;                 // the function and its arguments; copied by the launch
  size_t closure_size;
  const void *const *pointers; // those of the arguments that are pointers; the rest are NULL
  int argument_count;
} AcEmuKernel;

cudaError_t ac_emu_launch(const cudaLaunchConfig_t *config, const AcEmuKernel *kernel);

// Waits for the whole block. Returns how many threads passed a non-zero `predicate`.
int ac_emu_barrier(int predicate, const char *file, int line);
int ac_emu_lane(void);
// Both wait for the lanes in `mask`. The first returns the `value` that lane `source` passed, the
// second a bit for each lane that passed a non-zero `predicate`.
uint64_t ac_emu_exchange(uint32_t mask, uint64_t value, int source);
uint32_t ac_emu_ballot(uint32_t mask, int predicate);

#ifdef __cplusplus
}
#endif
#endif
