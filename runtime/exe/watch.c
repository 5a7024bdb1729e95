// The observer of the first pass. Between two steps it waits for the device, lets the dump and the
// audit look at what the last step wrote, and then applies the deaths and births of buffers.
#include "runtime/exe/watch.h"

#include "runtime/exe/dump.h"
#include "runtime/host/lifetimes.h"
#include "runtime/host/sanitizer.h"

typedef struct {
  AcSession *session;
  AcAudit *audit;
  AcLifetimes lifetimes;
  bool poisons; // dead buffers hold NaN
  bool fences;  // AddressSanitizer stops any access to a dead buffer
  bool failed;  // an observer cannot stop the run, so it only stops looking
  // The watch's own allocations are not the run's, so it counts between its visits.
  int64_t allocations, allocations_at_leaving;
} Watch;

static void fence(const Watch *watch, int64_t offset, int64_t size, bool closed) {
  if (!watch->fences) return;
  const char *address = watch->session->device.arena + offset;
  if (closed)
    ASAN_POISON_MEMORY_REGION(address, (size_t)size);
  else
    ASAN_UNPOISON_MEMORY_REGION(address, (size_t)size);
}

static void on_change(void *listener, const AcBufferInfo *buffer, bool alive, int step) {
  Watch *watch = listener;
  AcSession *session = watch->session;
  if (session->options->trace)
    ac_trace_print(session->events, &watch->lifetimes, buffer, alive, step,
                   session->options->details);
  if (watch->audit && !alive)
    ac_audit_use(watch->audit, buffer, ac_lifetimes_used(&watch->lifetimes, buffer));
  if (buffer->space != AC_SPACE_ARENA) return;
  if (watch->audit && alive) watch->failed |= !ac_audit_birth(watch->audit, buffer);
  if (watch->audit && !alive) watch->failed |= !ac_audit_death(watch->audit, buffer);
  if (watch->poisons && !alive)
    watch->failed |= !ac_poison(session, session->device.arena + buffer->offset, buffer->size);
  fence(watch, buffer->offset, buffer->size, !alive);
}

static void on_size(void *listener, int size, int step) {
  const Watch *watch = listener;
  if (watch->session->options->trace)
    ac_trace_print_size(watch->session->events, &watch->lifetimes, size, step);
}

static bool finish_step(Watch *watch, int step, int next) {
  AcSession *session = watch->session;
  const AcStepInfo *info = &session->model->steps[step];
  bool leaves_loop = info->kind == AC_KIND_END && !info->loop_depth && next > step;
  return ac_dump_step(session, step, watch->lifetimes.trips) &&
         (!watch->audit ||
          ac_audit_step(watch->audit, step, leaves_loop, watch->lifetimes.used_bytes));
}

static void observe(AcRun *run, int step) {
  Watch *watch = run->observer;
  AcDevice *device = &watch->session->device;
  watch->failed = watch->failed || !ac_device_synchronize(device, &watch->session->error);
  watch->allocations += ac_device_allocations(device) - watch->allocations_at_leaving;
  if (!watch->failed && watch->lifetimes.step >= 0)
    watch->failed = !finish_step(watch, watch->lifetimes.step, step);
  ac_lifetimes_reach(&watch->lifetimes, step);
  fflush(watch->session->events); // so that a crash leaves the trace up to its step
  watch->allocations_at_leaving = ac_device_allocations(device);
}

static bool run_under(Watch *watch) {
  AcSession *session = watch->session;
  if (watch->poisons && !(ac_poison_outputs(session) && ac_poison_arena(session))) return false;
  if (watch->audit && !ac_audit_begin(watch->audit)) return false;
  fence(watch, 0, session->model->arena_bytes, true);
  watch->allocations_at_leaving = ac_device_allocations(&session->device);
  bool counted = watch->allocations_at_leaving != AC_NONE;
  bool done = ac_session_run(session, observe, watch) && !watch->failed;
  fence(watch, 0, session->model->arena_bytes, false);
  if (!done || !watch->audit) return done;
  return ac_audit_finish(watch->audit, counted ? watch->allocations : AC_NONE);
}

bool ac_watched_run(AcSession *session, AcAudit *audit) {
  const AcOptions *options = session->options;
  bool in_host_memory = session->device.is_host || session->device.is_emulated;
  Watch watch = {
      .session = session,
      .audit = audit,
      .lifetimes = {session->model, &session->host->run, on_change, &watch, on_size},
      .poisons = options->poison || audit,
      .fences = AC_ADDRESS_SANITIZER && in_host_memory && !audit, // the audit reads what is dead
  };
  if (!watch.poisons && !watch.fences && !options->trace && !options->dumps.count)
    return ac_session_run(session, NULL, NULL);

  bool done = ac_lifetimes_open(&watch.lifetimes) ? run_under(&watch)
                                                  : ac_error(&session->error, "out of memory");
  ac_lifetimes_close(&watch.lifetimes);
  return done;
}
