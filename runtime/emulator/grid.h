// Running one launch's threads.
#ifndef ARENAC_RUNTIME_EMULATOR_GRID_H
#define ARENAC_RUNTIME_EMULATOR_GRID_H

#include "runtime/emulator/device.h"
#include "runtime/emulator/hooks.h"

// Returns when every thread has, or one has faulted.
void ac_emu_grid_run(const cudaLaunchConfig_t *config, const AcEmuKernel *kernel,
                     bool is_cooperative);
// Whether the caller is a thread of a kernel.
bool ac_emu_grid_is_running(void);
// From such a thread: faults the device, naming the kernel and the thread, and abandons the grid.
_Noreturn void ac_emu_grid_fault(cudaError_t error, const char *format, ...) AC_EMU_PRINTF(2);

#endif
