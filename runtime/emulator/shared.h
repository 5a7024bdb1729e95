// Shared memory, which emulator.h makes thread-local. Each block must find it full of NaN.
#ifndef ARENAC_RUNTIME_EMULATOR_SHARED_H
#define ARENAC_RUNTIME_EMULATOR_SHARED_H

#include <stdbool.h>
#include <stddef.h>

void ac_emu_shared_begin_grid(void);
void ac_emu_shared_next_block(void);
// Returns false if the grid wrote past the dynamic shared memory that its launch asked for.
bool ac_emu_shared_end_grid(size_t dynamic_bytes);

#endif
