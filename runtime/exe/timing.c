// --bench and --time-engines.
#include "runtime/exe/timing.h"

#include <inttypes.h>
#include <stdlib.h>

enum { EXTRA_WARM_UPS = 2 };
// A run this long has warmed whatever there is to warm.
static const double LONG_RUN_MS = 200;

static bool time_run(AcSession *session, double *out_ms) {
  bool done = ac_session_run(session, NULL, NULL);
  *out_ms = session->run_ms;
  return done;
}

static int compare_times(const void *a, const void *b) {
  double x = *(const double *)a, y = *(const double *)b;
  return (x > y) - (x < y);
}

void ac_bench_report(AcSession *session, double *times, int64_t runs) {
  qsort(times, (size_t)runs, sizeof *times, compare_times);
  double median = (times[(runs - 1) / 2] + times[runs / 2]) / 2;
  if (!session->options->json) {
    printf("%" PRId64 " %s on %s: median %.4g ms, fastest %.4g ms, slowest %.4g ms\n", runs,
           session->set_count ? "passes" : "runs", session->device.name, median, times[0],
           times[runs - 1]);
    return;
  }
  ac_json_integer(&session->json, "runs", runs);
  ac_json_number(&session->json, "median_ms", median);
  ac_json_number(&session->json, "min_ms", times[0]);
  ac_json_number(&session->json, "max_ms", times[runs - 1]);
}

// Reading every weight anew would take longer than some steps do, and empty the caches. At a rate
// of 0 a step does the same work, and cannot diverge however often it is taken.
static bool hold_weights_still(AcSession *session) {
  session->keeps_state = session->model->trains;
  return !session->keeps_state ||
         ac_session_check(session, ac_host_set(session->host, "learning_rate", 0));
}

static bool take_real_step(AcSession *session) {
  const AcOptions *options = session->options;
  session->keeps_state = false;
  return !session->model->trains || !(options->save || options->check) ||
         ac_session_run(session, NULL, NULL);
}

bool ac_bench(AcSession *session) {
  int64_t runs = session->options->bench;
  double *times = ac_session_allocate(session, runs, sizeof *times), warm_up_ms = 0;
  // What is checked afterwards must not be left over from the first run.
  bool done = times && ac_poison_outputs(session) && hold_weights_still(session);
  for (int i = 0; done && i < EXTRA_WARM_UPS && !ac_ranks_most(warm_up_ms >= LONG_RUN_MS); i++)
    done = time_run(session, &warm_up_ms);
  for (int64_t i = 0; done && i < runs; i++) done = time_run(session, &times[i]);
  if (done) ac_bench_report(session, times, runs);
  free(times);
  return done && take_real_step(session);
}

static void report_engine(void *visitor, AcTimedEngine engine) {
  AcSession *session = visitor;
  AcJson *json = &session->json;
  char problem[sizeof "0123456789abcdef"];
  snprintf(problem, sizeof problem, "%016" PRIx64, engine.problem);
  if (!session->options->json) {
    printf("%s %10.4f %10d  %s\n", problem, engine.ms, engine.candidates, engine.name);
    return;
  }
  ac_json_open(json, NULL, '{');
  ac_json_string(json, "problem", problem);
  ac_json_string(json, "key", engine.key);
  ac_json_string(json, "engine", engine.name);
  ac_json_integer(json, "candidates", engine.candidates);
  ac_json_number(json, "ms", engine.ms);
  ac_json_close(json, '}');
}

void ac_timed_engines_report(AcSession *session) {
  if (session->options->json)
    ac_json_open(&session->json, "engines", '[');
  else
    printf("%-16s %10s %10s  %s\n", "problem", "ms", "candidates", "engine");
  ac_device_list_timed_engines(&session->device, report_engine, session);
  if (session->options->json) ac_json_close(&session->json, ']');
}
