// Nothing lists a kernel's __shared__ variables, but all lie in one thread-local block.
// So a grid borrows that whole block: the host's bytes are set aside until it ends.
#define _GNU_SOURCE
#include "runtime/emulator/shared.h"

#include <link.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/emulator/device.h"

// Kernels declare it `extern __shared__ __align__(16) char ac_shared[];`.
_Thread_local _Alignas(16) char ac_shared[AC_EMU_MOST_SHARED];

static struct {
  char *bytes, *host_copy;
  size_t size, dynamic_bytes;
  // What the first block wrote, and the dynamic memory. Only that much is refilled for the others,
  // since most of the storage belongs to other kernels.
  size_t used_from, used_to;
  bool is_first_block;
} storage;

// The kernels' block is the one that holds ac_shared: the executable's, or a shared library's.
static int storage_find(struct dl_phdr_info *object, size_t info_size, void *shared) {
  (void)info_size;
  size_t size = 0;
  for (int i = 0; i < object->dlpi_phnum; i++)
    if (object->dlpi_phdr[i].p_type == PT_TLS) size = object->dlpi_phdr[i].p_memsz;
  if ((uintptr_t)shared - (uintptr_t)object->dlpi_tls_data >= size) return 0;
  storage.size = size;
  storage.bytes = object->dlpi_tls_data;
  storage.host_copy = ac_emu_allocate(size);
  return 1;
}

static bool is_unwritten(const char *bytes, size_t size) {
  return size == 0 ||
         ((unsigned char)bytes[0] == AC_EMU_UNWRITTEN && memcmp(bytes, bytes + 1, size - 1) == 0);
}

static void storage_find_used(void) {
  enum { PIECE = 512 };
  storage.used_from = storage.used_to = 0;
  for (size_t at = 0; at < storage.size; at += PIECE) {
    size_t end = at + PIECE < storage.size ? at + PIECE : storage.size;
    if (is_unwritten(storage.bytes + at, end - at)) continue;
    if (storage.used_to == 0) storage.used_from = at;
    storage.used_to = end;
  }
  storage.is_first_block = false;
  if (!storage.dynamic_bytes) return;
  size_t from = (size_t)(ac_shared - storage.bytes), to = from + storage.dynamic_bytes;
  if (storage.used_to == 0 || from < storage.used_from) storage.used_from = from;
  if (to > storage.used_to) storage.used_to = to;
}

void ac_emu_shared_begin_grid(size_t dynamic_bytes) {
  if (!storage.size) dl_iterate_phdr(storage_find, ac_shared);
  memcpy(storage.host_copy, storage.bytes, storage.size);
  memset(storage.bytes, AC_EMU_UNWRITTEN, storage.size);
  storage.dynamic_bytes = dynamic_bytes;
  storage.is_first_block = true;
}

void ac_emu_shared_next_block(void) {
  if (storage.is_first_block) storage_find_used();
  memset(storage.bytes + storage.used_from, AC_EMU_UNWRITTEN, storage.used_to - storage.used_from);
}

// A parked block must lose nothing, whatever the first block happened to write.
AcEmuSharedCopy ac_emu_shared_save(void) {
  storage_find_used();
  AcEmuSharedCopy copy = {NULL, storage.used_from, storage.used_to};
  copy.bytes =
      memcpy(ac_emu_allocate(copy.to - copy.from), storage.bytes + copy.from, copy.to - copy.from);
  return copy;
}

void ac_emu_shared_restore(AcEmuSharedCopy *copy) {
  memcpy(storage.bytes + copy->from, copy->bytes, copy->to - copy->from);
  free(copy->bytes);
  copy->bytes = NULL;
}

bool ac_emu_shared_end_grid(void) {
  size_t dynamic_bytes = storage.dynamic_bytes;
  bool is_intact = is_unwritten(ac_shared + dynamic_bytes, sizeof ac_shared - dynamic_bytes);
  memcpy(storage.bytes, storage.host_copy, storage.size);
  return is_intact;
}
