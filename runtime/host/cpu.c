// The CPU as a target. A run is over when its launch returns.
//
// Weights that stream from a file are read ahead by a second thread. Others are read by the thread
// that runs, when it reaches them, so that a caller's read function needs no lock.
#include "runtime/abi/load.h"
#include "runtime/cpu/processor.h"
#include "runtime/cpu/threads.h"
#include "runtime/host/cpu_read_ahead.h"

#include <string.h>

void ac_load(AcRun *run, void *to, int64_t offset, int64_t bytes) {
  AcHost *host = ac_host_of(run);
  // An observer must find the arena at rest.
  if (!run->observe && ac_read_ahead_queue(host->read_ahead, to, offset, bytes))
    host->streamed_bytes += bytes;
  else
    ac_weights_read_in_run(host, offset, to, bytes);
}

void ac_load_wait(AcRun *run) {
  const char *cause = ac_read_ahead_finish(ac_host_of(run)->read_ahead);
  if (cause) ac_weights_fail(ac_host_of(run), cause);
}

// A small one is best read by the processor that is about to use it.
void ac_load_now(AcRun *run, void *to, int64_t offset, int64_t bytes) {
  enum { WORTH_SHARING = 256 << 10 };
  if (bytes < WORTH_SHARING) {
    ac_weights_read_in_run(ac_host_of(run), offset, to, bytes);
    return;
  }
  ac_load(run, to, offset, bytes);
  ac_load_wait(run);
}

bool ac_target_start(AcHost *host) {
  const char *missing = ac_missing_instructions();
  host->fault = host->run.fault = &host->cpu_fault;
  return !missing ||
         ac_host_fail(host, ARENAC_BAD_DEVICE,
                      "the model was compiled for %s, and this processor lacks %s; compile it "
                      "again with another --arch",
                      host->model->arch, missing);
}

static bool place_weights(AcHost *host) {
  arenac_options *options = &host->options;
  size_t size = host->model->description.resident_bytes;
  if (options->weights) return ac_weights_use_in_place(host) && ac_host_check_memories_apart(host);
  host->run.weights = host->readable_weights;
  if (host->readable_weights) return ac_host_check_memories_apart(host);
  if (!ac_host_provide(host, "the resident weights", &options->resident, options->resident_bytes,
                       size))
    return false;
  host->run.weights = options->resident;
  return ac_host_check_memories_apart(host) &&
         ac_weights_read(host, 0, options->resident, (int64_t)size);
}

static bool streams(const AcModel *model) { return model->resident_bytes < model->weight_bytes; }

bool ac_target_load(AcHost *host, const AcTrialOptions *trials) {
  (void)trials;
  const AcModel *model = host->model;
  const int threads = ac_host_threads(host);
  if (!place_weights(host)) return false;
  if (!host->checked_blocks && !ac_weights_verify(host, host->run.weights)) return false;
  if (threads > 1 && !(host->run.threads = ac_threads_start(threads)))
    return ac_host_fail(host, ARENAC_NO_MEMORY, "--threads: %d threads cannot be started", threads);
  if (streams(model) && host->file.is_open) host->read_ahead = ac_read_ahead_start(host);
  ac_model_prepare(&host->run);
  return true;
}

bool ac_target_launch(AcHost *host, arenac_launch *launch) {
  (void)launch;
  host->streamed_bytes = 0;
  const AcHeld held = {host->run.weights, 0, ac_weights_held_bytes(host)};
  if (!host->has_checked_held && !ac_weights_check_unread(host, held)) return false;
  host->has_checked_held = true;
  ac_model_run(&host->run);
  ac_load_wait(&host->run);
  if (ac_weights_held_bytes(host) < host->model->weight_bytes) ac_system_check_file(host);
  return !host->status;
}

bool ac_target_zero_state(AcHost *host, size_t offset, size_t size) {
  memset((char *)host->options.state + offset, 0, size);
  return true;
}

bool ac_target_write_state(AcHost *host, size_t offset, const void *from, size_t size) {
  memcpy((char *)host->options.state + offset, from, size);
  return true;
}

bool ac_target_read_state(AcHost *host, size_t offset, void *to, size_t size) {
  memcpy(to, (const char *)host->options.state + offset, size);
  return true;
}

bool ac_target_finish(AcHost *host, bool waits) {
  (void)waits;
  return !host->status;
}

void ac_target_close(AcHost *host) {
  ac_read_ahead_stop(host->read_ahead);
  ac_threads_stop(host->run.threads);
}

void *ac_target_allocate(AcHost *host, size_t size, const char *name) {
  return ac_system_allocate(host, size, name);
}

void ac_target_free(void *memory) { ac_system_free(memory); }

bool ac_target_lacks(const void *start, size_t size) { return ac_system_lacks(start, size); }
