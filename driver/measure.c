// Every entry is built as --tuning would build it, in a context of its own, so that its memory and
// its files go before the next begins. Timings alternate, since a machine's speed drifts.
#include "driver/measure.h"

#include "base/files.h"
#include "base/process.h"
#include "driver/build.h"
#include "driver/planning.h"
#include "runtime/formats/weights_format.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define REFERENCE "reference"

enum { FEWEST_RUNS = 3, MOST_RUNS = 500, PROFILE_ROUNDS = 3 };
static const double TIMING_MS = 60, LEAST_GAIN = 0.02;
static const char *const seat_names[SEAT_COUNT] = {"holder", "challenger"};

static const char *seat_path(const Contest *contest, Seat seat) {
  return path_join(contest->cx, contest->folder, seat_names[seat]);
}

static void move_executable(Context *cx, const char *from, const char *to) {
  file_move(cx, from, to);
  file_move(cx, pool_format(cx, "%s" AC_WEIGHTS_SUFFIX, from),
            pool_format(cx, "%s" AC_WEIGHTS_SUFFIX, to));
}

// Building

typedef struct {
  Contest *contest;
  Seat seat;
  int64_t most_arena;
  bool is_probe;
} Entering;

static StepOutline outline_step(Context *cx, const Target *target, const Step *step) {
  StepOutline outline = {pool_format(cx, "%s", step->node ? node_name(step->node) : "")};
  if (step->kind != STEP_KERNEL || !step->node) return outline;
  outline.primitive = step->node->primitive;
  for (int i = 0; i < step->node->inputs.count; i++)
    if (step->needs.inputs[i].read_from_file) return outline; // the budget chose this kernel
  for (int i = 0; i < target->kernels.count && step->node->origins.count; i++) {
    const Kernel *kernel = target->kernels.items[i];
    if (kernel != step->kernel && !kernel->last_resort && kernel_takes(target, kernel, step->node))
      PUSH(cx, &outline.other_kernels, kernel->name);
  }
  return outline;
}

static void build_entry(Context *cx, void *argument) {
  const Entering *entering = argument;
  Contest *contest = entering->contest;
  Entry *entry = &contest->entries[entering->seat];
  TuningReport report = {0};
  Options options = *contest->options;
  options.pipeline.tuning = &entry->tuning;
  options.pipeline.tuning_report = &report;
  const Plan *plan = plan_model(import_model(cx, &options), &options);
  cx->file = cx->place = NULL;
  if (!entering->is_probe && report.lapses.count) fail(cx, "%s", report.lapses.items[0]);
  if (!entering->is_probe && plan->arena_bytes > entering->most_arena)
    fail(cx, "its arena would be %lld bytes", (long long)plan->arena_bytes);

  entry->arena_bytes = plan->arena_bytes;
  for (int i = 0; i < plan->steps.count; i++)
    PUSH(contest->cx, &entry->steps, outline_step(contest->cx, plan->target, plan->steps.items[i]));
  const char *scratch = folder_create_scratch(cx, contest->folder);
  build_executable(plan, &options, scratch);
  move_executable(cx, path_join(cx, scratch, PROGRAM_NAME), seat_path(contest, entering->seat));
}

// The cause of a failure, or NULL.
static const char *build_apart(Entering *entering, const Tuning *tuning) {
  Contest *contest = entering->contest;
  contest->entries[entering->seat] = (Entry){*tuning};
  Context *cx = context_create();
  if (!cx) fail(contest->cx, "out of memory");
  cx->log = NULL;
  cx->disabled = contest->options->disabled;
  const bool built = context_try(cx, build_entry, entering) == STATUS_OK;
  const char *cause = built ? NULL : pool_format(contest->cx, "%s", cx->message);
  context_destroy(cx);
  signals_check(contest->cx);
  return cause;
}

// Running

// What it printed, or NULL if it failed. Only the user's own run has their folder and terminal.
static const char *run(const Contest *contest, Seat seat, Words arguments, bool is_users) {
  Context *cx = contest->cx;
  Launch launch = {.program = seat_path(contest, seat),
                   .folder = is_users ? NULL : contest->folder,
                   .output = path_join(cx, contest->folder, "output.txt")};
  PUSH(cx, &launch.words, options_model_stem(cx, contest->options));
  words_append(cx, &launch.words, arguments);
  const pid_t child = process_start(cx, &launch);
  int status;
  while (process_wait(cx, &status) != child) continue;
  const char *output;
  size_t size;
  return status == 0 && file_try_read(cx, launch.output, &output, &size) ? output : NULL;
}

static const char *run_timed(const Contest *contest, Seat seat, bool profiles) {
  Context *cx = contest->cx;
  Words arguments = {0};
  ADD_WORDS(cx, &arguments, "--data", REFERENCE, "--json", "--bench",
            pool_format(cx, "%lld", (long long)contest->runs), profiles ? "--profile" : NULL);
  const char *json = run(contest, seat, arguments, false);
  if (!json) fail(cx, "a candidate that had run once failed while it was being timed");
  return json;
}

// Moves `*json` past the next field with this key. Names cannot pose as one: their quotes are
// escaped.
static bool next_number(const char **json, const char *quoted_key, double *out) {
  const char *found = strstr(*json, quoted_key);
  if (!found) return false;
  char *end;
  *out = strtod(found + strlen(quoted_key), &end);
  *json = end;
  return true;
}

static double median_ms(const Contest *contest, Seat seat) {
  const char *json = run_timed(contest, seat, false);
  double ms;
  if (!next_number(&json, "\"median_ms\":", &ms)) fail(contest->cx, "a candidate gave no time");
  return ms;
}

Contest contest_open(Context *cx, const Options *options, Words passed_on, const Tuning *untuned) {
  Contest contest = {cx, options, folder_create_scratch(cx, NULL), .runs = FEWEST_RUNS};
  const char *cause = build_apart(&(Entering){&contest, HOLDER, INT64_MAX}, untuned);
  if (cause) fail(cx, "%s", cause);
  Words arguments = {0};
  if (options->import.sample_folder)
    ADD_WORDS(cx, &arguments, "--data", options->import.sample_folder);
  words_append(cx, &arguments, passed_on);
  ADD_WORDS(cx, &arguments, "--save-inputs", "--output-dir",
            path_join(cx, contest.folder, REFERENCE));
  if (!run(&contest, HOLDER, arguments, true))
    fail(cx, "the untuned program does not run here, so nothing can be timed");
  const double runs = TIMING_MS / fmax(median_ms(&contest, HOLDER), TIMING_MS / MOST_RUNS);
  contest.runs = max_i64((int64_t)runs, FEWEST_RUNS);
  return contest;
}

const char *contest_enter(Contest *contest, const Tuning *tuning, int64_t most_arena,
                          bool is_probe) {
  const char *cause = build_apart(&(Entering){contest, CHALLENGER, most_arena, is_probe}, tuning);
  if (cause) return cause;
  Words arguments = {0};
  ADD_WORDS(contest->cx, &arguments, "--data", REFERENCE, "--check");
  return run(contest, CHALLENGER, arguments, false) ? NULL : "it does not give the same outputs";
}

// A round is won only by a margin, so one that is just as fast wins fewer than half of them.
static int rounds_lost(const double *holder_ms, const double *challenger_ms, int rounds) {
  int lost = 0;
  for (int i = 0; i < rounds; i++)
    lost += !(challenger_ms[i] < holder_ms[i] * (1 - LEAST_GAIN / 2));
  return lost;
}

static double least(const double *times, int count) {
  double ms = INFINITY;
  for (int i = 0; i < count; i++) ms = fmin(ms, times[i]);
  return ms;
}

bool duel_is_won(const double *holder_ms, const double *challenger_ms, int rounds) {
  return rounds == DUEL_ROUNDS &&
         rounds_lost(holder_ms, challenger_ms, rounds) <= DUEL_LOSSES_ALLOWED &&
         least(challenger_ms, rounds) < least(holder_ms, rounds) * (1 - LEAST_GAIN);
}

Duel contest_duel(Contest *contest) {
  double ms[SEAT_COUNT][DUEL_ROUNDS] = {0};
  int rounds = 0;
  for (; rounds < DUEL_ROUNDS &&
         rounds_lost(ms[HOLDER], ms[CHALLENGER], rounds) <= DUEL_LOSSES_ALLOWED;
       rounds++)
    for (int turn = 0; turn < SEAT_COUNT; turn++) {
      const Seat seat = (Seat)((rounds + turn) % SEAT_COUNT);
      ms[seat][rounds] = median_ms(contest, seat);
    }
  const Duel duel = {{least(ms[HOLDER], rounds), least(ms[CHALLENGER], rounds)},
                     duel_is_won(ms[HOLDER], ms[CHALLENGER], rounds)};
  if (duel.challenger_won) {
    move_executable(contest->cx, seat_path(contest, CHALLENGER), seat_path(contest, HOLDER));
    contest->entries[HOLDER] = contest->entries[CHALLENGER];
  }
  return duel;
}

static void lower_step_times(const Contest *contest, Seat seat, double *best_ms) {
  const char *json = run_timed(contest, seat, true);
  double step, ms;
  while (next_number(&json, "\"step\":", &step) && next_number(&json, "\"ms\":", &ms))
    if (step >= 0 && step < contest->entries[seat].steps.count) {
      double *best = &best_ms[(int)step];
      *best = *best > 0 ? fmin(*best, ms) : ms;
    }
}

void contest_profile(const Contest *contest, Table out_times[SEAT_COUNT]) {
  Context *cx = contest->cx;
  double *best_ms[SEAT_COUNT];
  for (Seat seat = 0; seat < SEAT_COUNT; seat++)
    best_ms[seat] = NEW_ARRAY(cx, double, contest->entries[seat].steps.count);
  for (int round = 0; round < PROFILE_ROUNDS; round++)
    for (Seat seat = 0; seat < SEAT_COUNT; seat++) lower_step_times(contest, seat, best_ms[seat]);
  for (Seat seat = 0; seat < SEAT_COUNT; seat++)
    for (int i = 0; i < contest->entries[seat].steps.count; i++) {
      const char *node = contest->entries[seat].steps.items[i].node;
      double *total = table_get(&out_times[seat], node);
      if (!total) table_set(cx, &out_times[seat], node, total = NEW(cx, double));
      *total += best_ms[seat][i];
    }
}
