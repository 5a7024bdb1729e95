// --profile: each step's time, and each module's. The emulator's times say nothing of a card, so
// there it also lists each step's launches, and flags the steps that would leave a card idle.
#include "runtime/exe/timing.h"

#include "runtime/exe/data_sets.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { DEFAULT_RUNS = 5 };

// The launches of a step that are alike.
typedef struct Launches {
  struct Launches *next;
  AcLaunch launch;
  int64_t count;
} Launches;

typedef struct {
  double this_run_ms, best_ms; // over all its calls in one pass
  int64_t calls;
  Launches *launches;
} StepProfile;

typedef struct {
  AcSession *session;
  StepProfile *steps;
  double *section_ms, total_ms;
  int64_t runs, launches; // the second, of one run
  int step;               // the one being timed, or AC_NONE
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

static bool are_alike(AcLaunch a, AcLaunch b) {
  return a.blocks == b.blocks && a.threads == b.threads && !strcmp(a.name, b.name);
}

static void count_launch(void *listener, AcLaunch launch) {
  Profile *profile = listener;
  if (profile->step == AC_NONE) return;
  Launches **link = &profile->steps[profile->step].launches;
  while (*link && !are_alike((*link)->launch, launch)) link = &(*link)->next;
  if (!*link) *link = ac_session_allocate(profile->session, 1, sizeof **link);
  profile->failed |= !*link;
  if (!*link) return;
  (*link)->launch = launch;
  (*link)->count++;
  profile->launches++;
}

// Where sizes vary, at those of the last run.
static int64_t step_bytes(const Profile *profile, int step) {
  const AcSession *session = profile->session;
  return ac_extent_at(session->model->steps[step].bytes, ac_host_sizes(session->host));
}

// What a library does with a card is not known.
static bool leaves_card_idle(const Profile *profile, int step) {
  int64_t most_blocks = 0;
  for (const Launches *each = profile->steps[step].launches; each; each = each->next) {
    if (!each->launch.blocks) return false;
    if (each->launch.blocks > most_blocks) most_blocks = each->launch.blocks;
  }
  return most_blocks && ac_device_is_left_idle(most_blocks, step_bytes(profile, step));
}

static void print_launches(const Profile *profile, int step) {
  const Launches *first = profile->steps[step].launches;
  for (const Launches *each = first; each; each = each->next) {
    printf("%7s%s", "", each->launch.name);
    if (each->launch.blocks)
      printf(": %" PRId64 " block%s of %d threads", each->launch.blocks,
             each->launch.blocks == 1 ? "" : "s", each->launch.threads);
    if (each->count > 1) printf(" x%" PRId64, each->count);
    putchar('\n');
  }
  if (first)
    printf("%7s%s read and written%s\n", "", ac_label_size(step_bytes(profile, step)).chars,
           leaves_card_idle(profile, step) ? "; IDLE: too few blocks to fill a card" : "");
}

static double percent(const Profile *profile, double ms) {
  return profile->total_ms > 0 ? 100 * ms / profile->total_ms : 0;
}

static void print_step(const Profile *profile, int number) {
  const AcStepInfo *step = &profile->session->model->steps[number];
  const StepProfile *time = &profile->steps[number];
  const char *engine = ac_device_engine(&profile->session->device, number);
  printf("%5d %10.4f %5.1f%% %6" PRId64 "  %-18s %s", number, time->best_ms,
         percent(profile, time->best_ms), time->calls, step->kernel,
         ac_label_name(step->name).chars);
  if (engine) printf(" [%s]", engine);
  putchar('\n');
  print_launches(profile, number);
}

static void print_tables(const Profile *profile) {
  const AcSession *session = profile->session;
  const AcModel *model = session->model;
  int idle_steps = 0;
  printf("%5s %10s %6s %6s  %-18s %s\n", "step", "ms", "share", "calls", "kernel", "name");
  for (int i = 0; i < model->step_count; i++) {
    if (profile->steps[i].calls) print_step(profile, i);
    idle_steps += leaves_card_idle(profile, i);
  }
  if (model->section_count) printf("\n%16s %6s  %s\n", "ms", "share", "module");
  for (int i = 0; i < model->section_count; i++)
    printf("%16.4f %5.1f%%  %s\n", profile->section_ms[i], percent(profile, profile->section_ms[i]),
           ac_label_name(ac_section_title(model, i)).chars);
  if (session->device.is_emulated)
    printf("launches a run: %" PRId64 "; steps that would leave a card idle: %d\n",
           profile->launches, idle_steps);
  printf("total %10.4f ms on %s, from each step's best of %" PRId64 " %s\n", profile->total_ms,
         session->device.name, profile->runs, session->set_count ? "passes" : "runs");
}

static void write_launches(const Profile *profile, int step) {
  AcJson *json = &profile->session->json;
  ac_json_open(json, "launches", '[');
  for (const Launches *each = profile->steps[step].launches; each; each = each->next) {
    ac_json_open(json, NULL, '{');
    ac_json_string(json, "name", each->launch.name);
    ac_json_integer(json, "blocks", each->launch.blocks);
    ac_json_integer(json, "threads", each->launch.threads);
    ac_json_integer(json, "count", each->count);
    ac_json_close(json, '}');
  }
  ac_json_close(json, ']');
  ac_json_bool(json, "idle", leaves_card_idle(profile, step));
}

static void write_step(const Profile *profile, int number) {
  AcSession *session = profile->session;
  const AcStepInfo *step = &session->model->steps[number];
  AcJson *json = &session->json;
  ac_json_open(json, NULL, '{');
  ac_json_integer(json, "step", number);
  ac_json_string(json, "name", step->name);
  ac_json_string(json, "kernel", step->kernel);
  ac_json_string(json, "engine", ac_device_engine(&session->device, number));
  ac_json_integer(json, "calls", profile->steps[number].calls);
  ac_json_number(json, "ms", profile->steps[number].best_ms);
  ac_json_string(json, "module", step->module);
  ac_json_integer(json, "bytes", step_bytes(profile, number));
  ac_json_results(json, "results", ac_host_sizes(session->host), number);
  if (session->device.is_emulated) write_launches(profile, number);
  ac_json_close(json, '}');
}

static void write_json(const Profile *profile) {
  const AcModel *model = profile->session->model;
  AcJson *json = &profile->session->json;
  ac_json_open(json, "profile", '[');
  for (int i = 0; i < model->step_count; i++)
    if (profile->steps[i].calls) write_step(profile, i);
  ac_json_close(json, ']');
  ac_json_open(json, "profile_by_module", '[');
  for (int i = 0; i < model->section_count; i++) {
    ac_json_open(json, NULL, '{');
    ac_json_string(json, "module", model->sections[i].module);
    ac_json_number(json, "ms", profile->section_ms[i]);
    ac_json_close(json, '}');
  }
  ac_json_close(json, ']');
  if (profile->session->device.is_emulated) ac_json_integer(json, "launches", profile->launches);
}

static bool measure(Profile *profile) {
  const AcModel *model = profile->session->model;
  StepProfile *const end = profile->steps + model->step_count;
  AcLaunchWatch watch = {count_launch, profile};
  for (int64_t run = 0; run < profile->runs; run++) {
    for (StepProfile *step = profile->steps; step < end; step++)
      *step = (StepProfile){.best_ms = step->best_ms, .launches = step->launches};
    if (!run) ac_device_watch_launches(&watch);
    bool done = ac_pass(profile->session, time_step, profile) && !profile->failed;
    ac_device_watch_launches(NULL);
    if (!done) return false;
    for (StepProfile *step = profile->steps; step < end; step++)
      if (!run || step->this_run_ms < step->best_ms) step->best_ms = step->this_run_ms;
  }
  for (int i = 0; i < model->step_count; i++) {
    profile->total_ms += profile->steps[i].best_ms;
    profile->section_ms[model->steps[i].section] += profile->steps[i].best_ms;
  }
  return true;
}

static void release(Profile *profile) {
  for (int i = 0; profile->steps && i < profile->session->model->step_count; i++)
    for (Launches *each = profile->steps[i].launches, *next; each; each = next) {
      next = each->next;
      free(each);
    }
  free(profile->steps);
  free(profile->section_ms);
}

bool ac_profile(AcSession *session) {
  const AcModel *model = session->model;
  Profile profile = {session, ac_session_allocate(session, model->step_count, sizeof(StepProfile)),
                     ac_session_allocate(session, model->section_count, sizeof(double)),
                     .runs = session->options->bench ? session->options->bench : DEFAULT_RUNS,
                     .step = AC_NONE};
  bool done = profile.steps && profile.section_ms && measure(&profile);
  if (done && session->options->json)
    write_json(&profile);
  else if (done)
    print_tables(&profile);
  release(&profile);
  return done;
}
