// Writes an event as each step of a run ends, so that a run of any length takes no memory. The
// trace's clock stands still meanwhile: it counts only the time spent in steps.
//
//   X      a step                B, E   a loop, around the steps of its trips
//   C      the live bytes        b, e   a module around its steps, or an arena buffer's life
//   i      a size that varies, as it becomes known
//
// A training step also has its phases as b and e, and its bytes by category as C.
#include "runtime/exe/chrome_trace.h"

#include "runtime/exe/data_sets.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>

enum { TRACE_FORMAT = 1 };

// Of the arena, without the room that is only lent.
typedef struct {
  int64_t bytes, used;
} Live;

typedef struct {
  AcSession *session;
  AcJson json;
  AcLifetimes lifetimes;
  Live shown;
  int64_t shown_categories[AC_CATEGORY_COUNT];
  const char *phase; // whose slice is open, or NULL
  int open_loops;
  bool is_at_loop_edge;
  const char *module; // whose slices are open, one for each of its parts
  int64_t clock_ns;
  double step_started_ms;
  bool failed;
} Trace;

// The caller adds its own members. The format counts in microseconds.
static AcJson *begin_event(Trace *trace, const char *phase, const char *name) {
  AcJson *json = &trace->json;
  fputs(",\n", json->out);
  json->needs_comma = false;
  ac_json_open(json, NULL, '{');
  ac_json_string(json, "ph", phase);
  ac_json_integer(json, "pid", 1);
  ac_json_integer(json, "tid", 1);
  ac_json_thousandths(json, "ts", trace->clock_ns);
  ac_json_string(json, "name", name);
  return json;
}

static void end_event(Trace *trace) { ac_json_close(&trace->json, '}'); }

static void end_event_with(Trace *trace, const char *argument, int64_t value) {
  ac_json_open(&trace->json, "args", '{');
  ac_json_integer(&trace->json, argument, value);
  ac_json_close(&trace->json, '}');
  end_event(trace);
}

// Slices of one category and id nest, on a track of their own.
static AcJson *begin_async_event(Trace *trace, bool opens, const char *name, const char *category,
                                 int64_t id) {
  AcJson *json = begin_event(trace, opens ? "b" : "e", name);
  ac_json_string(json, "cat", category);
  ac_json_integer(json, "id", id);
  return json;
}

static bool takes_time(const AcStepInfo *step) {
  return step->kind == AC_KIND_KERNEL || step->kind == AC_KIND_LOAD;
}

static void write_step(Trace *trace, int step, double ms) {
  const AcModel *model = trace->session->model;
  const AcStepInfo *info = &model->steps[step];
  if (!takes_time(info)) return;
  // Among events of one instant Perfetto takes a step first, which would put it on the wrong side
  // of a loop's edge, or inside the next step.
  trace->clock_ns += trace->is_at_loop_edge;
  trace->is_at_loop_edge = false;
  const int64_t ns = (int64_t)(ms * 1e6) + 1;
  AcJson *json = begin_event(trace, "X", info->name);
  ac_json_string(json, "cat", info->kernel);
  ac_json_thousandths(json, "dur", ns);
  ac_json_open(json, "args", '{');
  ac_json_integer(json, "step", step);
  ac_json_string(json, "module", info->module);
  if (model->trains) ac_json_string(json, "phase", ac_phase_name(info->phase));
  ac_json_results(json, "results", ac_lifetimes_sizes(&trace->lifetimes), step);
  ac_json_close(json, '}');
  end_event(trace);
  trace->clock_ns += ns;
}

static void write_live_bytes(Trace *trace) {
  const Live live = {trace->lifetimes.live_bytes - trace->lifetimes.spare_bytes,
                     trace->lifetimes.used_bytes};
  if (live.bytes != trace->shown.bytes) {
    begin_event(trace, "C", "live");
    end_event_with(trace, "bytes", live.bytes);
  }
  if (live.used != trace->shown.used && ac_model_varies(trace->session->model)) {
    begin_event(trace, "C", "used");
    end_event_with(trace, "bytes", live.used);
  }
  trace->shown = live;
}

static void write_categories(Trace *trace, int step) {
  const AcModel *model = trace->session->model;
  int64_t bytes[AC_CATEGORY_COUNT] = {0};
  for (int i = 0; i < model->buffer_count; i++) {
    const AcBufferInfo *buffer = &model->buffers[i];
    if (buffer->space == AC_SPACE_ARENA ? trace->lifetimes.alive[i] && !buffer->spare
                                        : ac_is_resident(model, buffer))
      bytes[ac_category_at(buffer, step)] += buffer->size;
  }
  if (!memcmp(bytes, trace->shown_categories, sizeof bytes)) return;
  memcpy(trace->shown_categories, bytes, sizeof bytes);
  AcJson *json = begin_event(trace, "C", "category");
  ac_json_open(json, "args", '{');
  for (AcCategory category = 0; category < AC_CATEGORY_COUNT; category++)
    ac_json_integer(json, ac_category_name(category), bytes[category]);
  ac_json_close(json, '}');
  end_event(trace);
}

static void enter_phase(Trace *trace, const char *next_or_null) {
  if (next_or_null == trace->phase) return;
  for (int opens = 0; opens < 2; opens++, trace->phase = next_or_null) {
    if (!trace->phase) continue;
    begin_async_event(trace, opens, trace->phase, "phase", 0);
    end_event(trace);
  }
}

static void write_size(void *listener, int size, int step) {
  Trace *trace = listener;
  (void)step;
  AcJson *json = begin_event(trace, "i", trace->session->model->shapes.dimensions[size].name);
  ac_json_string(json, "cat", "size");
  ac_json_string(json, "s", "p");
  ac_json_size(json, "args", ac_lifetimes_sizes(&trace->lifetimes), size);
  end_event(trace);
}

// `next` is NULL once the run has ended.
static void follow_loops(Trace *trace, const AcStepInfo *next) {
  const int depth = next ? next->loop_depth + (next->kind == AC_KIND_END) : 0;
  for (; trace->open_loops > depth; trace->open_loops--) {
    begin_event(trace, "E", "loop");
    end_event(trace);
    trace->is_at_loop_edge = true;
  }
  if (!next || next->kind != AC_KIND_LOOP) return;
  begin_event(trace, "B", "loop");
  end_event_with(trace, "step", trace->lifetimes.step);
  trace->open_loops++;
  trace->is_at_loop_edge = true;
}

static bool ends_a_part(const char *module, size_t length) {
  return length && (!module[length] || module[length] == '.');
}

static void write_module(Trace *trace, const char *module, size_t length, bool opens) {
  AcLabel name;
  snprintf(name.chars, sizeof name.chars, "%.*s", (int)length, module);
  begin_async_event(trace, opens, name.chars, "module", 0);
  end_event(trace);
}

// From "a.b.c" to "a.d", it closes a.b.c and a.b, and opens a.d.
static void enter_module(Trace *trace, const char *next) {
  const char *last = trace->module;
  size_t shared = 0;
  for (size_t i = 0;; i++) {
    if (ends_a_part(last, i) && ends_a_part(next, i)) shared = i;
    if (!last[i] || last[i] != next[i]) break;
  }
  for (size_t length = strlen(last); length > shared; length--)
    if (ends_a_part(last, length)) write_module(trace, last, length, false);
  for (size_t length = shared + 1, whole = strlen(next); length <= whole; length++)
    if (ends_a_part(next, length)) write_module(trace, next, length, true);
  trace->module = next;
}

static void write_buffer(void *listener, const AcBufferInfo *buffer, bool alive, int step) {
  Trace *trace = listener;
  (void)step;
  if (buffer->space != AC_SPACE_ARENA || buffer->spare) return;
  AcJson *json = begin_async_event(trace, alive, buffer->name, "buffer",
                                   buffer - trace->session->model->buffers);
  if (alive)
    ac_json_buffer(json, "args", buffer, ac_lifetimes_sizes(&trace->lifetimes),
                   ac_lifetimes_used(&trace->lifetimes, buffer));
  end_event(trace);
}

static void observe(AcRun *run, int step) {
  Trace *trace = run->observer;
  AcSession *session = trace->session;
  const AcStepInfo *next = step < session->model->step_count ? &session->model->steps[step] : NULL;
  trace->failed = trace->failed || !ac_device_synchronize(&session->device, &session->error);
  if (trace->lifetimes.step >= 0)
    write_step(trace, trace->lifetimes.step, ac_now_ms() - trace->step_started_ms);
  ac_lifetimes_reach(&trace->lifetimes, step);
  follow_loops(trace, next);
  if (!next || next->kind == AC_KIND_KERNEL)
    enter_module(trace, next && next->module ? next->module : "");
  write_live_bytes(trace);
  if (session->model->trains) {
    enter_phase(trace, next ? ac_phase_name(next->phase) : NULL);
    write_categories(trace, step);
  }
  trace->step_started_ms = ac_now_ms();
}

static void write_opening(Trace *trace) {
  AcJson *json = &trace->json;
  ac_json_open(json, NULL, '{');
  ac_json_open(json, "otherData", '{');
  ac_json_integer(json, "format", TRACE_FORMAT);
  ac_json_string(json, "device", trace->session->device.name);
  ac_json_close(json, '}');
  ac_json_open(json, "traceEvents", '[');
  ac_json_open(json, NULL, '{');
  ac_json_string(json, "ph", "M");
  ac_json_integer(json, "pid", 1);
  ac_json_string(json, "name", "process_name");
  ac_json_open(json, "args", '{');
  ac_json_string(json, "name", trace->session->model->name);
  ac_json_close(json, '}');
  end_event(trace);
}

static bool write_run(Trace *trace) {
  AcSession *session = trace->session;
  if (!ac_lifetimes_open(&trace->lifetimes)) return ac_error(&session->error, "out of memory");
  write_opening(trace);
  const bool done = ac_pass(session, observe, trace) && !trace->failed;
  fputs("\n]}\n", trace->json.out);
  return done;
}

static bool is_weights_file(const AcSession *session, const char *path) {
  struct stat there, weights;
  return !stat(path, &there) && !fstat(session->host->file.descriptor, &weights) &&
         there.st_dev == weights.st_dev && there.st_ino == weights.st_ino;
}

bool ac_chrome_trace(AcSession *session) {
  const char *path = session->options->chrome_trace;
  if (is_weights_file(session, path))
    return ac_error(&session->error, "%s is the weights file; name another to write", path);
  FILE *out = fopen(path, "w");
  if (!out) return ac_error(&session->error, "cannot write %s: %s", path, strerror(errno));

  Trace trace = {session, {out}, .shown = {AC_NONE, AC_NONE}, .module = ""};
  trace.lifetimes =
      (AcLifetimes){session->model, &session->host->run, write_buffer, &trace, write_size};
  const bool ran = write_run(&trace), refused = ferror(out);
  ac_lifetimes_close(&trace.lifetimes);
  if (fclose(out) || refused)
    return ac_error(&session->error, "cannot write %s: %s", path, strerror(errno));
  return ran;
}
