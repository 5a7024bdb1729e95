// Shared memory, which emulator.h makes thread-local. Each block must find it full of NaN.
#ifndef ARENAC_RUNTIME_EMULATOR_SHARED_H
#define ARENAC_RUNTIME_EMULATOR_SHARED_H

#include <stdbool.h>
#include <stddef.h>

enum { AC_EMU_MOST_SHARED = 227 << 10 }; // that any card lets a block ask for

void ac_emu_shared_begin_grid(size_t dynamic_bytes);
void ac_emu_shared_next_block(void);
// Returns false if the grid wrote past the dynamic shared memory that its launch asked for.
bool ac_emu_shared_end_grid(void);

// A block's shared memory, while other blocks run. Restoring it frees it.
typedef struct {
  char *bytes;
  size_t from, to;
} AcEmuSharedCopy;
AcEmuSharedCopy ac_emu_shared_save(void);
void ac_emu_shared_restore(AcEmuSharedCopy *copy);

#endif
