// A host without an operating system, in place of hosted.c, process.c, checkpoint.c,
// cpu_read_ahead.c and runtime/cpu/threads.c: there are no files, no heap and no threads.
#include "runtime/cpu/threads.h"
#include "runtime/host/cpu_read_ahead.h"

bool ac_system_open(AcHost *host) {
  return !host->options.weights_path ||
         ac_host_refuse(host,
                        "weights_path: a freestanding build has no files; give weights or read");
}

bool ac_system_check_file(AcHost *host) {
  (void)host;
  return true;
}

void ac_system_release(void *mapped, int64_t size) { (void)mapped, (void)size; }

void ac_system_close(AcHost *host) { (void)host; }

void *ac_system_allocate(AcHost *host, size_t size, const char *name) {
  ac_host_refuse(host, "%s: a freestanding build allocates nothing; give %zu bytes in the options",
                 name, size);
  return NULL;
}

void ac_system_free(void *memory) { (void)memory; }

bool ac_system_lacks(const void *start, size_t size) {
  (void)start, (void)size;
  return false;
}

static arenac_status refuse_checkpoint(AcHost *host) {
  const arenac_status refusal = ac_host_begin_call(host);
  if (refusal) return refusal;
  ac_host_refuse(host,
                 "the checkpoint: a freestanding build has no files; copy the states' memory");
  return ac_host_end_call(host);
}

arenac_status ac_host_save(void *context, const char *path, uint32_t flags) {
  (void)path, (void)flags;
  return refuse_checkpoint(context);
}

arenac_status ac_host_load(void *context, const char *path, uint32_t flags,
                           arenac_loaded *out_or_null) {
  (void)path, (void)flags, (void)out_or_null;
  return refuse_checkpoint(context);
}

arenac_status ac_host_save_state(void *context, const char *path) {
  return ac_host_save(context, path, 0);
}

arenac_status ac_host_load_state(void *context, const char *path) {
  return ac_host_load(context, path, 0, NULL);
}

// The linker keeps one for all the firmware's models, and the start-up code zeroes it.
enum { CLAIM_LIMIT = 16 };
AC_PUBLIC __attribute__((weak)) AcClaim arenac_claims_1[CLAIM_LIMIT];

AcClaims ac_system_claims(void) { return (AcClaims){arenac_claims_1, CLAIM_LIMIT}; }

AcReadAhead *ac_read_ahead_start(AcHost *host) {
  (void)host;
  return NULL;
}

void ac_read_ahead_stop(AcReadAhead *reader) { (void)reader; }

bool ac_read_ahead_queue(AcReadAhead *reader, void *to, int64_t offset, int64_t bytes) {
  (void)reader, (void)to, (void)offset, (void)bytes;
  return false;
}

const char *ac_read_ahead_finish(AcReadAhead *reader) {
  (void)reader;
  return NULL;
}

AcThreads *ac_threads_start(int count) {
  (void)count;
  return NULL;
}

void ac_threads_stop(AcThreads *threads) { (void)threads; }

void ac_parallel(AcRun *run, AcWork *work, const void *job, int64_t count) {
  (void)run;
  if (count > 0) work(job, 0, count, 0);
}

// With one thread, no step is paced.
void ac_parallel_paced(AcRun *run, AcPart *part, const void *job) {
  (void)run;
  part(job, 0);
}

double ac_share_before(const AcRun *run, int thread) {
  (void)run;
  return thread;
}

int ac_thread_count(const AcRun *run) {
  (void)run;
  return 1;
}
