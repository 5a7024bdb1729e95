// A library without an operating system, in place of hosted.c and runtime/cpu/threads.c: there are
// no files, no heap and no threads.
#include "runtime/cpu/threads.h"
#include "runtime/host/library.h"

bool ac_system_open(AcLibrary *library) {
  return !library->options.weights_path ||
         ac_library_fail(library, ARENAC_BAD_ARGUMENT, "weights_path",
                         "a freestanding build has no files; give weights or read");
}

bool ac_system_check_file(AcLibrary *library) {
  (void)library;
  return true;
}

void ac_system_close(AcLibrary *library) { (void)library; }

void *ac_system_allocate(AcLibrary *library, size_t size, const char *name) {
  (void)size;
  ac_library_fail(library, ARENAC_BAD_ARGUMENT, name,
                  "a freestanding build allocates nothing; give its memory in the options");
  return NULL;
}

void ac_system_free(void *memory) { (void)memory; }

AcThreads *ac_threads_start(int count) {
  (void)count;
  return NULL;
}

void ac_threads_stop(AcThreads *threads) { (void)threads; }

void ac_parallel(AcRun *run, AcWork *work, const void *job, int64_t count) {
  (void)run;
  if (count > 0) work(job, 0, count, 0);
}

int ac_thread_count(const AcRun *run) {
  (void)run;
  return 1;
}
