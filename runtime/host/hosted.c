// What a host takes from an operating system: the weights file, memory, and ARENAC_TRACE.
//
// The file is mapped only on request, because a mapped file that shrinks ends the process. Weights
// that stream are read, which is as quick as mapping them and adds nothing to the resident memory.
#include "runtime/formats/mapping.h"
#include "runtime/formats/weights_format.h"
#include "runtime/host/host.h"
#include "runtime/host/trace.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

typedef struct {
  AcLifetimes lifetimes;
  bool has_details;
} Trace;

static void print_event(void *listener, const AcBufferInfo *buffer, bool alive, int step) {
  const Trace *trace = listener;
  flockfile(stdout); // other contexts may be tracing too
  ac_trace_print(stdout, &trace->lifetimes, buffer, alive, step, trace->has_details);
  funlockfile(stdout);
}

static void print_size(void *listener, int size, int step) {
  flockfile(stdout);
  ac_trace_print_size(stdout, &((const Trace *)listener)->lifetimes, size, step);
  funlockfile(stdout);
}

static void observe(AcRun *run, int step) {
  ac_lifetimes_reach(&((Trace *)run->observer)->lifetimes, step);
  fflush(stdout); // so that a crash leaves the trace up to its step
}

static bool start_trace(AcHost *host) {
  const char *wanted = getenv("ARENAC_TRACE");
  bool has_details = wanted && !strcmp(wanted, "details");
  if (!has_details && (!wanted || strcmp(wanted, "1") != 0)) return true;
  Trace *trace = host->run.observer = host->trace = malloc(sizeof *trace);
  host->run.observe = observe;
  if (trace)
    *trace = (Trace){{host->model, &host->run, print_event, trace, print_size}, has_details};
  return (trace && ac_lifetimes_open(&trace->lifetimes)) ||
         ac_host_fail(host, ARENAC_NO_MEMORY, "ARENAC_TRACE: out of memory");
}

static const char *fetch_from_file(AcHost *host, int64_t position, void *out, int64_t size) {
  return ac_file_read(host->file.descriptor, position, out, size) ? NULL : ac_file_cause(errno);
}

static int64_t changed_at(const struct stat *status) {
  return (int64_t)status->st_mtim.tv_sec * 1000000000 + status->st_mtim.tv_nsec;
}

static size_t mapped_bytes(const AcHost *host) {
  return AC_WEIGHTS_START + host->model->description.resident_bytes;
}

// What has to come from the disk is then cached in huge pages, which are quick to map.
static void *map_start_of_file(const AcHost *host, size_t size) {
  void *mapping = mmap(NULL, size, PROT_READ, MAP_PRIVATE, host->file.descriptor, 0);
  if (mapping == MAP_FAILED) return NULL;
#ifdef MADV_HUGEPAGE
  madvise(mapping, size, MADV_HUGEPAGE); // only advice, so it may fail
#endif
  return mapping;
}

// Rows can be read without it. With larger pages, one fault could map more than a window.
static void map_for_rows(AcHost *host) {
  const int64_t page = sysconf(_SC_PAGESIZE), entries = page / (int64_t)sizeof(void *);
  if (page * entries <= host->model->row_window_bytes)
    host->file.row_mapping = map_start_of_file(host, host->model->description.weights_file_bytes);
}

static bool map_file(AcHost *host) {
  void *mapping = map_start_of_file(host, mapped_bytes(host));
  if (!mapping) return ac_weights_fail(host, strerror(errno));
  host->file.mapping = mapping;
  host->readable_weights = (const char *)mapping + AC_WEIGHTS_START;
  map_for_rows(host);
  return true;
}

static bool open_file(AcHost *host) {
  AcWeightsFile *file = &host->file;
  struct stat status;
  file->descriptor = open(host->options.weights_path, O_RDONLY | O_CLOEXEC);
  file->is_open = file->descriptor >= 0;
  if (!file->is_open || fstat(file->descriptor, &status))
    return ac_weights_fail(host, strerror(errno));
  if (S_ISDIR(status.st_mode)) return ac_weights_fail(host, strerror(EISDIR));
  file->size = S_ISREG(status.st_mode) ? status.st_size : INT64_MAX; // a device tells none
  file->changed_at = changed_at(&status);
  host->fetch = fetch_from_file;
  // The weights lie in the order of their use, so the system can fetch them from the disk ahead.
  posix_fadvise(file->descriptor, 0, 0, POSIX_FADV_SEQUENTIAL);
  return !(host->options.flags & ARENAC_MAP_WEIGHTS) || map_file(host);
}

static bool defer_checks(AcHost *host) {
  if (!(host->options.flags & ARENAC_LAZY_CHECKSUM)) return true;
  host->checked_blocks =
      calloc((size_t)ac_block_count(ac_stored_bytes(host->model)) + 1, sizeof(bool));
  return host->checked_blocks ||
         ac_host_fail(host, ARENAC_NO_MEMORY, "ARENAC_LAZY_CHECKSUM: out of memory");
}

bool ac_system_open(AcHost *host) {
  if (!ac_system_claims().count)
    return ac_host_fail(host, ARENAC_NO_MEMORY, "there was no memory as the library was loaded");
  return (!host->options.weights_path || open_file(host)) && defer_checks(host) &&
         start_trace(host);
}

bool ac_system_check_file(AcHost *host) {
  const AcWeightsFile *file = &host->file;
  struct stat status;
  return !file->is_open ||
         (!fstat(file->descriptor, &status) && changed_at(&status) == file->changed_at &&
          (!S_ISREG(status.st_mode) || status.st_size == file->size)) ||
         ac_weights_fail(host, "the file was changed while it was in use");
}

void ac_system_release(void *mapped, int64_t size) { madvise(mapped, (size_t)size, MADV_DONTNEED); }

void ac_system_close(AcHost *host) {
  Trace *trace = host->trace;
  if (host->file.mapping) munmap(host->file.mapping, mapped_bytes(host));
  if (host->file.row_mapping)
    munmap(host->file.row_mapping, host->model->description.weights_file_bytes);
  free(host->checked_blocks);
  if (host->file.is_open) close(host->file.descriptor);
  if (trace) ac_lifetimes_close(&trace->lifetimes);
  free(trace);
}

void *ac_system_allocate(AcHost *host, size_t size, const char *name) {
  void *memory = NULL;
  if (!posix_memalign(&memory, host->model->description.alignment, size)) return memory;
  ac_host_fail(host, ARENAC_NO_MEMORY, "%s: out of memory for %zu bytes", name, size);
  return NULL;
}

void ac_system_free(void *memory) { free(memory); }

// The advice itself changes nothing, and is refused for a range with a hole.
bool ac_system_lacks(const void *start, size_t size) {
  size_t into_page = (uintptr_t)start % (size_t)sysconf(_SC_PAGESIZE);
  return madvise((char *)start - into_page, into_page + size, MADV_WILLNEED) && errno == ENOMEM;
}
