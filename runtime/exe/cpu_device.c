// The CPU as a device. Its memory is the program's own, and it has no engines, graphs or launches.
#include "runtime/exe/device.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { HUGE_PAGE = 2 << 20 };

typedef struct {
  void *start;
  size_t size;
} Reservation;

typedef struct {
  Reservation arena, io;
} Cpu;

// The memory starts on a huge page's boundary. Around it lie addresses that are only reserved,
// which cost nothing and stop an access that is far off.
static char *map_space(int64_t size, Reservation *out) {
  size_t reserved = (size_t)size + 2 * (size_t)HUGE_PAGE;
  char *start = mmap(NULL, reserved, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) return NULL;
  *out = (Reservation){start, reserved};
  char *space = start + HUGE_PAGE - (uintptr_t)start % HUGE_PAGE;
  if (size && mprotect(space, (size_t)size, PROT_READ | PROT_WRITE)) return NULL;
#ifdef MADV_HUGEPAGE
  madvise(space, (size_t)size, MADV_HUGEPAGE); // only advice, so it may fail
#endif
  return space;
}

bool ac_device_open(AcDevice *device, AcError *error) {
  int64_t arena_bytes = device->model->arena_bytes;
  device->name = "CPU";
  device->is_host = true;
  Cpu *cpu = device->state = calloc(1, sizeof *cpu);
  if (cpu) device->arena = map_space(arena_bytes, &cpu->arena);
  if (device->arena) device->io = map_space(device->io_bytes, &cpu->io);
  return device->io ||
         ac_error(error, "cannot get %lld bytes for the arena and %lld for the io: %s",
                  (long long)arena_bytes, (long long)device->io_bytes, strerror(errno));
}

void ac_device_close(AcDevice *device) {
  Cpu *cpu = device->state;
  if (!cpu) return;
  if (cpu->arena.start) munmap(cpu->arena.start, cpu->arena.size);
  if (cpu->io.start) munmap(cpu->io.start, cpu->io.size);
  free(cpu);
}

bool ac_device_synchronize(AcDevice *device, AcError *error) {
  return !device->host->status || ac_error(error, "%s", device->host->message);
}

bool ac_device_copy(AcDevice *device, void *to, const void *from, size_t size, AcError *error) {
  memmove(to, from, size);
  return ac_device_synchronize(device, error);
}

bool ac_device_count_graphs(const AcDevice *device, int64_t *out_recordings,
                            int64_t *out_launches) {
  (void)device;
  *out_recordings = *out_launches = 0;
  return false;
}

bool ac_device_explain_stepping(const AcDevice *device, AcError *out) {
  (void)device, (void)out;
  return false;
}

const char *ac_device_engine(const AcDevice *device, int step) {
  (void)device, (void)step;
  return NULL;
}

void ac_device_list_timed_engines(const AcDevice *device,
                                  void (*visit)(void *visitor, AcTimedEngine engine),
                                  void *visitor) {
  (void)device, (void)visit, (void)visitor;
}

void ac_device_watch_launches(AcLaunchWatch *watch_or_null) { (void)watch_or_null; }

bool ac_device_is_left_idle(int64_t most_blocks, int64_t bytes) {
  (void)most_blocks, (void)bytes;
  return false;
}

void ac_device_book(AcDevice *device, AcStage stage) { (void)device, (void)stage; }

int ac_device_memory(const AcDevice *device, AcMemoryRow out_rows[AC_MAX_MEMORY_ROWS]) {
  (void)device, (void)out_rows;
  return 0;
}
