// Device memory that the driver and the libraries take for themselves, at the moments when a card's
// would. The amounts are small and nominal: they let a test see which stage took memory, and say
// nothing of how much a card gives up.
#ifndef ARENAC_RUNTIME_EMULATOR_FOOTPRINT_H
#define ARENAC_RUNTIME_EMULATOR_FOOTPRINT_H

#include <stdint.h>

enum {
  AC_EMU_CONTEXT_BYTES = 128 << 10,
  AC_EMU_CUDNN_BYTES = 64 << 10,
  AC_EMU_CUBLAS_BYTES = 32 << 10,
  AC_EMU_CODE_BYTES = 512, // for each kernel, and each of a library's engines
  AC_EMU_NODE_BYTES = 64,  // for each piece of work in an instantiated graph
};

int64_t ac_emu_footprint(void);
// A negative amount gives memory back.
void ac_emu_footprint_add(int64_t bytes);
// Lazy loading: code takes memory at its first launch, and keeps it. `code` only identifies it.
void ac_emu_load_code(const void *code);

#endif
