// Writes an event as each step of a run ends, so that a run of any length takes no memory. The
// trace's clock stands still meanwhile: it counts only the time spent in steps.
#include "runtime/exe/chrome_trace.h"

#include "runtime/exe/lifetimes.h"
#include "runtime/exe/timing.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>

enum { TRACE_FORMAT = 1 };

typedef struct {
  AcSession *session;
  FILE *out;
  AcLifetimes lifetimes;
  int64_t live_bytes, shown_bytes; // of the arena, without the room that is only lent
  int open_loops;
  int64_t clock_ns;
  double step_started_ms;
  bool failed;
} Trace;

// The caller adds its own fields and the closing brace. The format counts in microseconds.
static void begin_event(const Trace *trace, char phase, const char *name) {
  fprintf(trace->out, ",\n{\"ph\": \"%c\", \"pid\": 1, \"tid\": 1, \"ts\": %.3f, \"name\": ", phase,
          (double)trace->clock_ns / 1e3);
  ac_print_json_string(trace->out, name);
}

static void write_step(Trace *trace, int step, double ms) {
  const AcStepInfo *info = &trace->session->model->steps[step];
  if (info->kind != AC_KIND_KERNEL && info->kind != AC_KIND_LOAD) return;
  const int64_t ns = (int64_t)(ms * 1e6);
  begin_event(trace, 'X', info->name);
  fprintf(trace->out, ", \"cat\": \"%s\", \"dur\": %.3f, \"args\": {\"step\": %d}}", info->kernel,
          (double)ns / 1e3, step);
  trace->clock_ns += ns;
}

static void write_live_bytes(Trace *trace) {
  if (trace->live_bytes == trace->shown_bytes) return;
  begin_event(trace, 'C', "live");
  fprintf(trace->out, ", \"args\": {\"bytes\": %" PRId64 "}}", trace->live_bytes);
  trace->shown_bytes = trace->live_bytes;
}

// A loop is an event around those of its trips. `next` is NULL once the run has ended.
static void follow_loops(Trace *trace, const AcStepInfo *next) {
  const int depth = next ? next->loop_depth + (next->kind == AC_KIND_END) : 0;
  for (; trace->open_loops > depth; trace->open_loops--) {
    begin_event(trace, 'E', "loop");
    fputc('}', trace->out);
  }
  if (!next || next->kind != AC_KIND_LOOP) return;
  begin_event(trace, 'B', "loop");
  fprintf(trace->out, ", \"args\": {\"step\": %d}}", trace->lifetimes.step);
  trace->open_loops++;
}

static void count_bytes(void *listener, const AcBufferInfo *buffer, bool alive, int step) {
  Trace *trace = listener;
  (void)step;
  if (buffer->space == AC_SPACE_ARENA && !buffer->spare)
    trace->live_bytes += alive ? buffer->size : -buffer->size;
}

static void observe(AcRun *run, int step) {
  Trace *trace = run->observer;
  AcSession *session = trace->session;
  trace->failed = trace->failed || !ac_device_synchronize(&session->device, &session->error);
  if (trace->lifetimes.step >= 0)
    write_step(trace, trace->lifetimes.step, ac_now_ms() - trace->step_started_ms);
  ac_lifetimes_reach(&trace->lifetimes, step);
  follow_loops(trace, step < session->model->step_count ? &session->model->steps[step] : NULL);
  write_live_bytes(trace);
  trace->step_started_ms = ac_now_ms();
}

static bool write_run(Trace *trace) {
  AcSession *session = trace->session;
  if (!ac_lifetimes_open(&trace->lifetimes)) return ac_error(&session->error, "out of memory");
  fprintf(trace->out, "{\"otherData\": {\"format\": %d, \"device\": ", TRACE_FORMAT);
  ac_print_json_string(trace->out, session->device.name);
  fputs("},\n\"traceEvents\": [\n"
        "{\"ph\": \"M\", \"pid\": 1, \"name\": \"process_name\", \"args\": {\"name\": ",
        trace->out);
  ac_print_json_string(trace->out, session->model->name);
  fputs("}}", trace->out);
  const bool done = ac_session_run(session, observe, trace) && !trace->failed;
  fputs("\n]}\n", trace->out);
  return done;
}

bool ac_chrome_trace(AcSession *session) {
  const char *path = session->options->chrome_trace;
  struct stat there;
  if (!stat(path, &there) && there.st_dev == session->weights_as_opened.st_dev &&
      there.st_ino == session->weights_as_opened.st_ino)
    return ac_error(&session->error, "%s is the weights file; name another to write", path);

  Trace trace = {session, fopen(path, "w"), .shown_bytes = AC_NONE};
  if (!trace.out) return ac_error(&session->error, "cannot write %s: %s", path, strerror(errno));
  trace.lifetimes = (AcLifetimes){session->model, count_bytes, &trace};
  const bool ran = write_run(&trace), refused = ferror(trace.out);
  ac_lifetimes_close(&trace.lifetimes);
  if (fclose(trace.out) || refused)
    return ac_error(&session->error, "cannot write %s: %s", path, strerror(errno));
  return ran;
}
