// What a program calls in the emulator beyond CUDA's API: the code that emulator.h puts into a
// kernel's translation unit, and whoever lists the launches.
#ifndef ARENAC_RUNTIME_EMULATOR_HOOKS_H
#define ARENAC_RUNTIME_EMULATOR_HOOKS_H

#include <driver_types.h>
#include <stdbool.h>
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
// Waits for every block of a cooperative launch.
void ac_emu_grid_barrier(void);
int ac_emu_lane(void);
// Both wait for the lanes in `mask`. The first returns the `value` that lane `source` passed, the
// second a bit for each lane that passed a non-zero `predicate`.
uint64_t ac_emu_exchange(uint32_t mask, uint64_t value, int source);
uint32_t ac_emu_ballot(uint32_t mask, int predicate);

// The launch log

typedef struct {
  const char *name; // of the kernel or the library; it lasts as long as the process
  int64_t blocks;   // 0 for a library's call, whose kernels only a card knows
  int threads;      // in each block
} AcEmuLaunch;

// Calls `watch` as each launch is queued or captured, until it is replaced or set to NULL. A
// graph's replay is not seen.
void ac_emu_watch_launches(void (*watch)(void *context, AcEmuLaunch launch), void *context);
void ac_emu_log_library_call(const char *library);

int ac_emu_multiprocessors(void);
// Whether a step would keep a card waiting on a few multiprocessors, from the blocks of its widest
// launch and the bytes that it reads and writes.
bool ac_emu_leaves_card_idle(int64_t blocks, int64_t bytes);

#ifdef __cplusplus
}
#endif
#endif
