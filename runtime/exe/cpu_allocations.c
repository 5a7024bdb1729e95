// Counts the process's allocations, whoever makes them, by standing in for the C library's
// allocator. The counter has to be global, because malloc has no other place to keep one.
#include "runtime/exe/device.h"
#include "runtime/host/sanitizer.h"

#include <errno.h>
#include <stdatomic.h>
#include <stdlib.h>

static atomic_llong allocations;

static inline void count(void) { atomic_fetch_add_explicit(&allocations, 1, memory_order_relaxed); }

// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the libraries' own names
#if AC_SANITIZER_OWNS_MALLOC

void __sanitizer_malloc_hook(const volatile void *address, size_t size);
void __sanitizer_malloc_hook(const volatile void *address, size_t size) {
  (void)address, (void)size;
  count();
}

#elif defined(__GLIBC__) && defined(__LP64__)

#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

void *__libc_malloc(size_t size);
void *__libc_calloc(size_t items, size_t size);
void *__libc_realloc(void *old, size_t size);
void *__libc_memalign(size_t alignment, size_t size);

// Weak, so that a static link takes the library's own and does not fail.
#define STAND_IN __attribute__((weak))

STAND_IN void *malloc(size_t size) { return count(), __libc_malloc(size); }
STAND_IN void *calloc(size_t items, size_t size) { return count(), __libc_calloc(items, size); }
STAND_IN void *realloc(void *old, size_t size) { return count(), __libc_realloc(old, size); }
STAND_IN void *aligned_alloc(size_t alignment, size_t size) {
  return count(), __libc_memalign(alignment, size);
}
STAND_IN int posix_memalign(void **out, size_t alignment, size_t size) {
  *out = aligned_alloc(alignment, size);
  return *out ? 0 : ENOMEM;
}
STAND_IN void *mmap(void *address, size_t size, int protection, int flags, int file, off_t offset) {
  count();
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return (void *)syscall(SYS_mmap, address, size, protection, flags, file, offset);
}

#endif
// NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)

// A count of zero means something only where counting works. It does not in a static program, under
// Valgrind or with another C library, so each reading first makes an allocation and looks for it.
int64_t ac_device_allocations(AcDevice *device) {
  (void)device;
  void *(*volatile allocate)(size_t) = malloc;
  long long before = allocations;
  free(allocate(1));
  if (allocations == before) return AC_NONE;
  return --allocations;
}
