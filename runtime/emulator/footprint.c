// The driver's and the libraries' own memory, and the set of kernels that have been loaded.
#include "runtime/emulator/footprint.h"

#include <stddef.h>

#include "runtime/emulator/device.h"

enum { BUCKETS = 251 };

typedef struct Loaded {
  struct Loaded *next;
  const void *code;
} Loaded;

static Loaded *loaded[BUCKETS];
static int64_t footprint = AC_EMU_CONTEXT_BYTES;

int64_t ac_emu_footprint(void) { return footprint; }
void ac_emu_footprint_add(int64_t bytes) { footprint += bytes; }

void ac_emu_load_code(const void *code) {
  Loaded **link = &loaded[(uintptr_t)code % BUCKETS];
  while (*link && (*link)->code != code) link = &(*link)->next;
  if (*link) return;
  *link = ac_emu_allocate(sizeof **link);
  (*link)->code = code;
  footprint += AC_EMU_CODE_BYTES;
}
