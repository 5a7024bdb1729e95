// The CPU as a device. Its memory is the host's, and the weights are used where they are mapped.
#include "runtime/cpu/processor.h"
#include "runtime/cpu/threads.h"
#include "runtime/exe/cpu_load.h"
#include "runtime/exe/device.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { HUGE_PAGE = 2 << 20 };

typedef struct {
  void *start;
  size_t size;
} Reservation;

typedef struct {
  Reservation arena, io;
  int64_t streamed_before_run;
  int32_t fault;
} Cpu;

// The memory starts on a huge page's boundary. Around it lie addresses that are only reserved,
// which cost nothing and stop an access that is far off.
static char *map_space(int64_t size, Reservation *out) {
  size_t reserved = (size_t)size + 2 * (size_t)HUGE_PAGE;
  char *start = mmap(NULL, reserved, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) return NULL;
  *out = (Reservation){start, reserved};
  char *space = start + HUGE_PAGE - (uintptr_t)start % HUGE_PAGE;
  if (mprotect(space, (size_t)size, PROT_READ | PROT_WRITE)) return NULL;
#ifdef MADV_HUGEPAGE
  madvise(space, (size_t)size, MADV_HUGEPAGE); // only advice, so it may fail
#endif
  return space;
}

// A page fault maps its neighbours too, so the streamed weights are closed off from the resident.
static bool start_streaming(AcDevice *device, const AcModel *model, AcError *error) {
  uintptr_t page = (uintptr_t)sysconf(_SC_PAGESIZE);
  const char *first = device->run.weights + model->resident_bytes;
  const char *end = device->run.weights + model->weight_bytes;
  first += -(uintptr_t)first % page;
  if (first < end) mprotect((void *)first, (size_t)(end - first), PROT_NONE);
  device->run.loader = ac_loader_start(device->weights_file);
  return device->run.loader || ac_error(error, "out of memory");
}

bool ac_device_open(AcDevice *device, const AcModel *model, const void *weights, AcError *error) {
  device->name = "CPU";
  device->is_host = true;
  const char *missing = ac_missing_instructions();
  if (missing)
    return ac_error(error,
                    "this program was compiled for %s, and this processor lacks %s; compile it "
                    "again with another --arch",
                    model->arch, missing);

  Cpu *cpu = device->state = calloc(1, sizeof *cpu);
  if (cpu) device->run.arena = map_space(model->arena_bytes, &cpu->arena);
  if (device->run.arena) device->io = map_space(model->io_bytes, &cpu->io);
  if (!device->io)
    return ac_error(error, "cannot get %lld bytes for the arena and %lld for the io: %s",
                    (long long)model->arena_bytes, (long long)model->io_bytes, strerror(errno));
  device->run.weights = weights;
  device->run.fault = &cpu->fault;
  if (model->resident_bytes < model->weight_bytes && !start_streaming(device, model, error))
    return false;
  if (model->threads == 1) return true;
  device->run.threads = ac_threads_start(model->threads);
  return device->run.threads ||
         ac_error(error, "cannot start %d threads: %s", model->threads, strerror(errno));
}

bool ac_device_prepare(AcDevice *device, AcError *error) {
  (void)error;
  ac_model_prepare(&device->run);
  return true;
}

void ac_device_close(AcDevice *device) {
  Cpu *cpu = device->state;
  if (!cpu) return;
  ac_loader_stop(device->run.loader);
  ac_threads_stop(device->run.threads);
  if (cpu->arena.start) munmap(cpu->arena.start, cpu->arena.size);
  if (cpu->io.start) munmap(cpu->io.start, cpu->io.size);
  free(cpu);
}

bool ac_device_upload(AcDevice *device, void *to, const void *from, size_t size, AcError *error) {
  (void)device, (void)error;
  memmove(to, from, size);
  return true;
}

bool ac_device_download(AcDevice *device, void *to, const void *from, size_t size, AcError *error) {
  return ac_device_upload(device, to, from, size, error);
}

bool ac_device_run(AcDevice *device, AcError *error) {
  (void)error;
  Cpu *cpu = device->state;
  if (device->run.loader) cpu->streamed_before_run = ac_loader_bytes(device->run.loader);
  ac_model_run(&device->run);
  return true;
}

bool ac_device_synchronize(AcDevice *device, AcError *error) {
  return !device->run.loader || ac_loader_finish(device->run.loader, error);
}

const char *ac_device_engine(AcDevice *device, int step) {
  (void)device, (void)step;
  return NULL;
}

int ac_device_memory(AcDevice *device, AcMemoryRow out_rows[AC_MAX_MEMORY_ROWS]) {
  const Cpu *cpu = device->state;
  if (!device->run.loader) return 0;
  int64_t streamed = ac_loader_bytes(device->run.loader) - cpu->streamed_before_run;
  out_rows[0] = (AcMemoryRow){"streamed each run", "streamed_bytes", AC_NONE, streamed};
  return 1;
}
