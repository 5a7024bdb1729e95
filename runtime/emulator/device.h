// The emulated card: its limits, its errors, and the order in which it does what CUDA leaves open.
//
// CUDA's API has one device for the whole process, so unlike the rest of the runtime the emulator
// keeps its state in statics. One host thread may use it.
#ifndef ARENAC_RUNTIME_EMULATOR_DEVICE_H
#define ARENAC_RUNTIME_EMULATOR_DEVICE_H

#include <cuda_runtime_api.h>
#include <stdbool.h>
#include <stdint.h>

#include "runtime/cuda/engines/cards.h"

#define AC_EMU_PRINTF(at) __attribute__((format(printf, at, (at) + 1)))

// Returns from the calling function with a CUDA error, if there is one.
#define AC_EMU_TRY(call)                                                                           \
  do {                                                                                             \
    cudaError_t failure = (call);                                                                  \
    if (failure != cudaSuccess) return failure;                                                    \
  } while (0)

enum {
  AC_EMU_MAX_THREADS = 1024,
  AC_EMU_MAX_BLOCK_Z = 64,
  AC_EMU_MAX_GRID_YZ = 65535,
  AC_EMU_MAX_SHARED = 48 * 1024,
  AC_EMU_UNWRITTEN = 0xff, // a byte that makes a NaN of every floating-point type
};

// Every API call starts here. Returns the fault that has disabled the device, if any has.
cudaError_t ac_emu_enter(void);
bool ac_emu_is_reversed(void);
const AcCard *ac_emu_card(void);
size_t ac_emu_capacity(void);

// Ways for the card or a library to misbehave, which ARENAC_EMULATOR_FAULT turns on.
typedef enum {
  AC_EMU_CAPTURE_FAILS,
  AC_EMU_GRAPH_DOES_NOTHING,
  AC_EMU_GRAPH_LEAKS,
  AC_EMU_CUDNN_REFUSES_FUSED,
  AC_EMU_CUDNN_REFUSES_ALL,
  AC_EMU_CUDNN_SPOILS_CAPTURE,
  AC_EMU_CUBLAS_REFUSES_BEST,
  AC_EMU_CUBLAS_REFUSES_ALL,
  AC_EMU_COOPERATION_REFUSED,
  AC_EMU_MISBEHAVIOURS,
} AcEmuMisbehaviour;
bool ac_emu_misbehaves(AcEmuMisbehaviour way);

// Each says why on standard error. A refusal fails one call. A fault, as on a card, fails all that
// follow, and no more work runs.
void ac_emu_say(const char *format, ...) AC_EMU_PRINTF(1);
cudaError_t ac_emu_refuse(cudaError_t error, const char *format, ...) AC_EMU_PRINTF(2);
cudaError_t ac_emu_fault(cudaError_t error, const char *format, ...) AC_EMU_PRINTF(2);

// Zeroed host memory for the emulator's own use, aligned for any kernel argument; free() it. CUDA
// has no status for a host that fails in the middle of a kernel, so running out aborts.
void *ac_emu_allocate(size_t size);

#endif
