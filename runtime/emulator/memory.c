// Allocation. Each device allocation has a mapping of its own:
//
//   | guard | margin, the bytes asked for, margin | guard |
//
// The guards are never accessible. The bytes end as near the second as their alignment allows.
#include "runtime/emulator/memory.h"

#include <sanitizer/asan_interface.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "runtime/emulator/footprint.h"
#include "runtime/emulator/stream.h"
#include "runtime/emulator/trap.h"

enum { ALIGNMENT = 256, GUARD = 256 << 20 };

typedef struct Region {
  struct Region *next;
  AcEmuPlace place; // AC_EMU_STRAY once freed: the addresses stay reserved, to catch later uses
  char *data, *pages;
  size_t size, page_bytes;
  bool is_registered; // pinned where the program already had it
} Region;

static Region *regions;

static size_t round_up(size_t size, size_t unit) { return (size + unit - 1) / unit * unit; }

static bool lies_within(const void *address, size_t size, uintptr_t start, size_t length) {
  uintptr_t offset = (uintptr_t)address - start;
  return offset <= length && size <= length - offset;
}

AcEmuPlace ac_emu_place_of(const void *address, size_t size) {
  for (const Region *r = regions; r; r = r->next) {
    if (lies_within(address, size, (uintptr_t)r->data, r->size)) return r->place;
    if (r->pages &&
        lies_within(address, 1, (uintptr_t)r->pages - GUARD, r->page_bytes + 2 * (size_t)GUARD))
      return AC_EMU_STRAY;
  }
  return AC_EMU_PAGEABLE;
}

void ac_emu_memory_expose(bool is_accessible) {
  for (const Region *r = regions; r; r = r->next)
    if (r->place == AC_EMU_DEVICE &&
        mprotect(r->pages, r->page_bytes, is_accessible ? PROT_READ | PROT_WRITE : PROT_NONE) != 0)
      ac_emu_fault(cudaErrorMemoryAllocation, "the host cannot back device memory");
}

__attribute__((no_sanitize("address"))) static bool is_unwritten(const char *from, const char *to) {
  unsigned char common = AC_EMU_UNWRITTEN;
  for (; from < to; from++) common &= (unsigned char)*from;
  return common == AC_EMU_UNWRITTEN;
}

bool ac_emu_margins_are_intact(void) {
  for (const Region *r = regions; r; r = r->next)
    if (r->place == AC_EMU_DEVICE && !(is_unwritten(r->pages, r->data) &&
                                       is_unwritten(r->data + r->size, r->pages + r->page_bytes)))
      return false;
  return true;
}

static size_t free_bytes(void) {
  size_t taken = (size_t)ac_emu_footprint();
  for (const Region *r = regions; r; r = r->next)
    if (r->place == AC_EMU_DEVICE) taken += round_up(r->size, ALIGNMENT);
  return taken < ac_emu_capacity() ? ac_emu_capacity() - taken : 0;
}

static void region_add(Region region) {
  region.next = regions;
  regions = ac_emu_allocate(sizeof *regions);
  *regions = region;
}

static Region **region_find(const void *data, AcEmuPlace place) {
  Region **link = &regions;
  while (*link && ((*link)->data != data || (*link)->place != place)) link = &(*link)->next;
  return *link ? link : NULL;
}

// Returns pages full of NaN between two guards, or NULL.
static char *map_guarded(size_t size) {
  size_t total = size + 2 * (size_t)GUARD;
  char *mapping = mmap(NULL, total, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) return NULL;
  char *pages = mapping + GUARD;
  if (mprotect(pages, size, PROT_READ | PROT_WRITE) != 0) {
    munmap(mapping, total);
    return NULL;
  }
  madvise(pages, size, MADV_HUGEPAGE); // makes changing the protection cheap
  memset(pages, AC_EMU_UNWRITTEN, size);
  mprotect(pages, size, PROT_NONE);
  return pages;
}

cudaError_t cudaMalloc(void **out_address, size_t size) {
  AC_EMU_TRY(ac_emu_forbid_capture("cudaMalloc"));
  *out_address = NULL;
  if (size == 0) return cudaSuccess;
  size_t rounded = round_up(size, ALIGNMENT);
  size_t page_bytes = round_up(size, (size_t)sysconf(_SC_PAGESIZE));
  char *pages = size <= rounded && rounded <= free_bytes() ? map_guarded(page_bytes) : NULL;
  if (!pages) return ac_emu_refuse(cudaErrorMemoryAllocation, "no room for %zu bytes", size);

  char *data = pages + page_bytes - rounded;
  ASAN_POISON_MEMORY_REGION(pages, page_bytes - rounded);
  ASAN_POISON_MEMORY_REGION(data + size, rounded - size);
  region_add((Region){NULL, AC_EMU_DEVICE, data, pages, size, page_bytes, false});
  ac_emu_trap_install();
  *out_address = data;
  return cudaSuccess;
}

cudaError_t cudaFree(void *address) {
  if (!address) return ac_emu_enter();
  AC_EMU_TRY(cudaDeviceSynchronize());
  Region **link = region_find(address, AC_EMU_DEVICE);
  if (!link) return ac_emu_refuse(cudaErrorInvalidValue, "cudaFree: not a live allocation");
  (*link)->place = AC_EMU_STRAY;
  madvise((*link)->pages, (*link)->page_bytes, MADV_DONTNEED);
  return cudaSuccess;
}

cudaError_t cudaMemGetInfo(size_t *out_free, size_t *out_total) {
  AC_EMU_TRY(ac_emu_enter());
  *out_free = free_bytes();
  *out_total = ac_emu_capacity();
  return cudaSuccess;
}

cudaError_t cudaPointerGetAttributes(struct cudaPointerAttributes *out_attributes,
                                     const void *address) {
  AC_EMU_TRY(ac_emu_enter());
  AcEmuPlace place = ac_emu_place_of(address, 1);
  *out_attributes = (struct cudaPointerAttributes){.type = cudaMemoryTypeUnregistered};
  if (place != AC_EMU_DEVICE && place != AC_EMU_PINNED) return cudaSuccess;
  out_attributes->type = place == AC_EMU_DEVICE ? cudaMemoryTypeDevice : cudaMemoryTypeHost;
  out_attributes->devicePointer = (void *)address;
  out_attributes->hostPointer = place == AC_EMU_PINNED ? (void *)address : NULL;
  return cudaSuccess;
}

// Pinned memory. All of it is portable, and mapped at the host's own address.

cudaError_t cudaHostAlloc(void **out_address, size_t size, unsigned flags) {
  (void)flags;
  AC_EMU_TRY(ac_emu_forbid_capture("pinning memory"));
  *out_address = memset(ac_emu_allocate(size), AC_EMU_UNWRITTEN, size);
  region_add((Region){.place = AC_EMU_PINNED, .data = *out_address, .size = size});
  return cudaSuccess;
}

cudaError_t cudaMallocHost(void **out_address, size_t size) {
  return cudaHostAlloc(out_address, size, cudaHostAllocDefault);
}

// Has the kernel copy a byte onto itself, which fails without a signal.
static bool is_writable(void *address) {
  int ends[2];
  if (pipe(ends) != 0) return true;
  bool is_copied = write(ends[1], address, 1) == 1 && read(ends[0], address, 1) == 1;
  close(ends[0]);
  close(ends[1]);
  return is_copied;
}

cudaError_t cudaHostRegister(void *address, size_t size, unsigned flags) {
  AC_EMU_TRY(ac_emu_forbid_capture("pinning memory"));
  if (!address || !size || ac_emu_place_of(address, 1) != AC_EMU_PAGEABLE)
    return ac_emu_refuse(cudaErrorInvalidValue, "cudaHostRegister: not pageable memory");
  if (!(flags & cudaHostRegisterReadOnly) && !is_writable(address))
    return ac_emu_refuse(cudaErrorInvalidValue, "read-only memory needs cudaHostRegisterReadOnly");
  region_add(
      (Region){.place = AC_EMU_PINNED, .data = address, .size = size, .is_registered = true});
  return cudaSuccess;
}

cudaError_t cudaHostGetDevicePointer(void **out_address, void *address, unsigned flags) {
  AC_EMU_TRY(ac_emu_enter());
  if (flags || ac_emu_place_of(address, 1) != AC_EMU_PINNED)
    return ac_emu_refuse(cudaErrorInvalidValue, "cudaHostGetDevicePointer: not pinned memory");
  *out_address = address;
  return cudaSuccess;
}

static cudaError_t unpin(void *address, bool is_registered) {
  AC_EMU_TRY(cudaDeviceSynchronize());
  Region **link = region_find(address, AC_EMU_PINNED);
  if (!link || (*link)->is_registered != is_registered)
    return ac_emu_refuse(cudaErrorInvalidValue, "the memory was not pinned in that way");
  Region *region = *link;
  *link = region->next;
  if (!is_registered) free(region->data);
  free(region);
  return cudaSuccess;
}

cudaError_t cudaFreeHost(void *address) { return address ? unpin(address, false) : ac_emu_enter(); }
cudaError_t cudaHostUnregister(void *address) { return unpin(address, true); }
