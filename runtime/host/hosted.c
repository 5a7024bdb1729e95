// What a library takes from an operating system: the weights file, memory, and ARENAC_TRACE.
//
// The file is read and not mapped, because a mapped file that shrinks ends the process.
#include "runtime/exe/lifetimes.h"
#include "runtime/formats/mapping.h"
#include "runtime/host/library.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static void print_event(void *lifetimes, const AcBufferInfo *buffer, bool alive, int step) {
  flockfile(stdout); // other contexts may be tracing too
  ac_lifetimes_print(lifetimes, stdout, buffer, alive, step);
  funlockfile(stdout);
}

static void observe(AcRun *run, int step) {
  AcLifetimes *lifetimes = run->observer;
  ac_lifetimes_reach(lifetimes, step);
  fflush(stdout); // so that a crash leaves the trace up to its step
  if (step == lifetimes->model->step_count) lifetimes->step = -1;
}

static bool start_trace(AcLibrary *library) {
  const char *wanted = getenv("ARENAC_TRACE");
  if (!wanted || strcmp(wanted, "1") != 0) return true;
  AcLifetimes *lifetimes = library->run.observer = malloc(sizeof *lifetimes);
  library->run.observe = observe;
  if (lifetimes) *lifetimes = (AcLifetimes){library->interface->model, print_event, lifetimes};
  return (lifetimes && ac_lifetimes_open(lifetimes)) ||
         ac_library_fail(library, ARENAC_NO_MEMORY, "ARENAC_TRACE", "out of memory");
}

static int read_file(void *reader, uint64_t offset, void *out, size_t size) {
  AcLibrary *library = reader;
  return !(ac_file_read(library->file, (int64_t)offset, out, (int64_t)size) ||
           ac_weights_fail(library, ac_file_cause(errno)));
}

static int64_t changed_at(int file) {
  struct stat status;
  if (fstat(file, &status)) return AC_NONE;
  return (int64_t)status.st_mtim.tv_sec * 1000000000 + status.st_mtim.tv_nsec;
}

static bool open_file(AcLibrary *library) {
  arenac_options *options = &library->options;
  library->file = open(options->weights_path, O_RDONLY | O_CLOEXEC);
  if (library->file < 0) return ac_weights_fail(library, strerror(errno));
  library->has_file = true;
  library->file_changed_at = changed_at(library->file);
  // The weights lie in the order of their use, so the system can fetch them from the disk ahead.
  posix_fadvise(library->file, 0, 0, POSIX_FADV_SEQUENTIAL);
  options->read = read_file;
  options->reader = library;
  return true;
}

bool ac_system_open(AcLibrary *library) {
  return (!library->options.weights_path || open_file(library)) && start_trace(library);
}

bool ac_system_check_file(AcLibrary *library) {
  return !library->has_file || changed_at(library->file) == library->file_changed_at ||
         ac_weights_fail(library, "the file was changed while it was in use");
}

void ac_system_close(AcLibrary *library) {
  if (library->has_file) close(library->file);
  if (library->run.observer) ac_lifetimes_close(library->run.observer);
  free(library->run.observer);
}

void *ac_system_allocate(AcLibrary *library, size_t size, const char *name) {
  void *memory = NULL;
  if (!posix_memalign(&memory, library->interface->description.alignment, size)) return memory;
  ac_library_fail(library, ARENAC_NO_MEMORY, name, "out of memory");
  return NULL;
}

void ac_system_free(void *memory) { free(memory); }
