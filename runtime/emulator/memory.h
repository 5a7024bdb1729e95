// Device memory: host pages that only the emulator's work may touch.
#ifndef ARENAC_RUNTIME_EMULATOR_MEMORY_H
#define ARENAC_RUNTIME_EMULATOR_MEMORY_H

#include "runtime/emulator/device.h"

typedef enum {
  AC_EMU_PAGEABLE,
  AC_EMU_PINNED,
  AC_EMU_DEVICE,
  AC_EMU_STRAY, // near a device allocation or freed, but not wholly inside a live one
} AcEmuPlace;

AcEmuPlace ac_emu_place_of(const void *address, size_t size);
// Device memory is accessible only while work runs.
void ac_emu_memory_expose(bool is_accessible);
// Whether the few bytes between each allocation and its guard pages are still unwritten.
bool ac_emu_margins_are_intact(void);

#endif
