// --bench and --profile.
#include "runtime/exe/timing.h"

#include <inttypes.h>
#include <stdlib.h>
#include <time.h>

enum { EXTRA_WARM_UPS = 2, DEFAULT_PROFILE_RUNS = 5 };
// A run this long has warmed whatever there is to warm.
static const double LONG_RUN_MS = 200;

double ac_now_ms(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec * 1e3 + (double)time.tv_nsec * 1e-6;
}

static bool time_run(AcSession *session, double *out_ms) {
  double start = ac_now_ms();
  bool done = ac_session_run(session, NULL, NULL);
  *out_ms = ac_now_ms() - start;
  return done;
}

static int compare_times(const void *a, const void *b) {
  double x = *(const double *)a, y = *(const double *)b;
  return (x > y) - (x < y);
}

static void report_bench(AcSession *session, double *times, int64_t runs) {
  qsort(times, (size_t)runs, sizeof *times, compare_times);
  double median = (times[(runs - 1) / 2] + times[runs / 2]) / 2;
  if (!session->options->json) {
    printf("%" PRId64 " runs on %s: median %.4g ms, fastest %.4g ms, slowest %.4g ms\n", runs,
           session->device.name, median, times[0], times[runs - 1]);
    return;
  }
  ac_json_integer(&session->json, "runs", runs);
  ac_json_number(&session->json, "median_ms", median);
  ac_json_number(&session->json, "min_ms", times[0]);
  ac_json_number(&session->json, "max_ms", times[runs - 1]);
}

bool ac_bench(AcSession *session) {
  int64_t runs = session->options->bench;
  double *times = ac_session_allocate(session, runs, sizeof *times), warm_up_ms = 0;
  bool done = times;
  for (int i = 0; done && i < EXTRA_WARM_UPS && warm_up_ms < LONG_RUN_MS; i++)
    done = time_run(session, &warm_up_ms);
  for (int64_t i = 0; done && i < runs; i++) done = time_run(session, &times[i]);
  if (done) report_bench(session, times, runs);
  free(times);
  return done;
}

typedef struct {
  double this_run_ms, best_ms; // over all its calls in one run
  int64_t calls;
} StepTime;

typedef struct {
  AcSession *session;
  StepTime *steps;
  int step; // the one being timed, or AC_NONE
  double started_ms;
  bool failed;
} Profile;

static void time_step(AcRun *run, int step) {
  Profile *profile = run->observer;
  AcSession *session = profile->session;
  profile->failed = profile->failed || !ac_device_synchronize(&session->device, &session->error);
  double now = ac_now_ms();
  if (profile->step != AC_NONE) {
    profile->steps[profile->step].this_run_ms += now - profile->started_ms;
    profile->steps[profile->step].calls++;
  }
  profile->step = step < session->model->step_count ? step : AC_NONE;
  profile->started_ms = now;
}

static void print_step(AcSession *session, int number, const StepTime *time, double total_ms) {
  const AcStepInfo *step = &session->model->steps[number];
  const char *engine = ac_device_engine(&session->device, number);
  printf("%5d %10.4f %5.1f%% %6" PRId64 "  %-18s %s", number, time->best_ms,
         total_ms > 0 ? 100 * time->best_ms / total_ms : 0, time->calls, step->kernel,
         ac_label_name(step->name).chars);
  if (engine) printf(" [%s]", engine);
  putchar('\n');
}

static void write_step_json(AcSession *session, int number, const StepTime *time) {
  AcJson *json = &session->json;
  ac_json_open(json, NULL, '{');
  ac_json_integer(json, "step", number);
  ac_json_string(json, "name", session->model->steps[number].name);
  ac_json_string(json, "kernel", session->model->steps[number].kernel);
  ac_json_string(json, "engine", ac_device_engine(&session->device, number));
  ac_json_integer(json, "calls", time->calls);
  ac_json_number(json, "ms", time->best_ms);
  ac_json_close(json, '}');
}

static void report_profile(AcSession *session, const StepTime *times, int64_t runs) {
  int count = session->model->step_count;
  if (session->options->json) {
    ac_json_open(&session->json, "profile", '[');
    for (int i = 0; i < count; i++)
      if (times[i].calls) write_step_json(session, i, &times[i]);
    ac_json_close(&session->json, ']');
    return;
  }
  double total_ms = 0;
  for (int i = 0; i < count; i++) total_ms += times[i].best_ms;
  printf("%5s %10s %6s %6s  %-18s %s\n", "step", "ms", "share", "calls", "kernel", "name");
  for (int i = 0; i < count; i++)
    if (times[i].calls) print_step(session, i, &times[i], total_ms);
  printf("total %10.4f ms on %s, from each step's best of %" PRId64 " runs\n", total_ms,
         session->device.name, runs);
}

bool ac_profile(AcSession *session) {
  int count = session->model->step_count;
  int64_t runs = session->options->bench ? session->options->bench : DEFAULT_PROFILE_RUNS;
  Profile profile = {session, ac_session_allocate(session, count, sizeof(StepTime)), AC_NONE};
  bool done = profile.steps;
  for (int64_t run = 0; done && run < runs; run++) {
    for (int i = 0; i < count; i++)
      profile.steps[i] = (StepTime){.best_ms = profile.steps[i].best_ms};
    done = ac_session_run(session, time_step, &profile) && !profile.failed;
    for (StepTime *time = profile.steps; time < profile.steps + count; time++)
      if (!run || time->this_run_ms < time->best_ms) time->best_ms = time->this_run_ms;
  }
  if (done) report_profile(session, profile.steps, runs);
  free(profile.steps);
  return done;
}
