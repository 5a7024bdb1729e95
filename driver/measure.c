// Every entry is built as --tuning would build it, in a context of its own, so that its memory and
// its files go before the next begins. Timings alternate, since a machine's speed drifts.
#include "driver/measure.h"

#include "base/files.h"
#include "base/process.h"
#include "base/scratch.h"
#include "driver/build.h"
#include "driver/planning.h"
#include "driver/record.h"
#include "runtime/formats/weights_format.h"

#include <jansson.h>
#include <math.h>
#include <stdlib.h>

#define REFERENCE "reference"
#define DISCARDED "/dev/null"

enum { FEWEST_RUNS = 3, MOST_RUNS = 500, PROFILE_ROUNDS = 3 };
static const double TIMING_MS = 60, LEAST_GAIN = 0.02;
static const char *const seat_names[SEAT_COUNT] = {"holder", "challenger"};

static const char *seat_path(const Bench *bench, Seat seat) {
  return path_join(bench->cx, bench->folder, seat_names[seat]);
}

static void move_executable(Context *cx, const char *from, const char *to) {
  file_move(cx, from, to);
  file_move(cx, pool_format(cx, "%s" AC_WEIGHTS_SUFFIX, from),
            pool_format(cx, "%s" AC_WEIGHTS_SUFFIX, to));
}

// Building

typedef struct {
  Bench *bench;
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
  Bench *bench = entering->bench;
  Entry *entry = &bench->entries[entering->seat];
  TuningReport report = {0};
  Options options = *bench->options;
  options.pipeline.tuning = &entry->tuning;
  options.pipeline.tuning_report = &report;
  const Plan *plan = plan_model(import_model(cx, &options), &options);
  cx->file = cx->place = NULL;
  if (!entering->is_probe && report.lapses.count) fail(cx, "%s", report.lapses.items[0]);
  if (!entering->is_probe && plan->arena_bytes > entering->most_arena)
    fail(cx, "its arena would be %lld bytes", (long long)plan->arena_bytes);

  entry->arena_bytes = plan->arena_bytes;
  for (int i = 0; i < plan->steps.count; i++)
    PUSH(bench->cx, &entry->steps, outline_step(bench->cx, plan->target, plan->steps.items[i]));
  const char *scratch = scratch_create(cx, bench->folder);
  build_executable(plan, &options, scratch);
  move_executable(cx, path_join(cx, scratch, PROGRAM_NAME), seat_path(bench, entering->seat));
}

// The cause of a failure, or NULL.
static const char *build_apart(Entering *entering, const Tuning *tuning) {
  Bench *bench = entering->bench;
  bench->entries[entering->seat] = (Entry){*tuning};
  Context *cx = bench->cx;
  if (context_try_apart(cx, build_entry, entering) == STATUS_OK) return NULL;
  context_stop_if_asked(cx);
  return pool_format(cx, "%s", cx->message);
}

// Running

// On the inputs that the first holder saved. Returns whether it succeeded.
static bool run(const Bench *bench, Seat seat, Words arguments, const char *output) {
  Context *cx = bench->cx;
  Launch launch = {.program = seat_path(bench, seat),
                   .folder = bench->folder,
                   .output = output,
                   .errors = DISCARDED};
  ADD_WORDS(cx, &launch.words, options_model_stem(cx, bench->options), "--data", REFERENCE);
  words_append(cx, &launch.words, arguments);
  return process_wait(cx, process_start(cx, &launch)) == 0;
}

// The executable's JSON, which the caller releases. `option` may be NULL.
static json_t *run_timed(const Bench *bench, Seat seat, const char *option) {
  Context *cx = bench->cx;
  const char *output = path_join(cx, bench->folder, "output.json");
  Words arguments = {0};
  ADD_WORDS(cx, &arguments, "--json", "--bench", pool_format(cx, "%lld", (long long)bench->runs),
            option);
  if (!run(bench, seat, arguments, output))
    fail(cx, "a candidate that had run once failed while it was being timed");
  json_error_t error;
  json_t *report = json_load_file(output, 0, &error);
  if (!report) fail(cx, "a candidate's report is not JSON: %s", error.text);
  return report;
}

static double median_ms(const Bench *bench, Seat seat) {
  json_t *report = run_timed(bench, seat, NULL);
  double ms;
  const bool is_given = !json_unpack(report, "{s:F}", "median_ms", &ms);
  json_decref(report);
  if (!is_given) fail(bench->cx, "a candidate gave no time");
  return ms;
}

Bench measure_open(Context *cx, const Options *options, Words arguments, const Tuning *untuned) {
  Bench bench = {cx, options, scratch_create(cx, NULL), .runs = FEWEST_RUNS};
  const char *cause = build_apart(&(Entering){&bench, HOLDER, INT64_MAX}, untuned);
  if (cause) fail(cx, "%s", cause);
  if (record_run(cx, options, seat_path(&bench, HOLDER), arguments,
                 path_join(cx, bench.folder, REFERENCE)))
    fail(cx, "the untuned program does not run here, so nothing can be timed");
  const double runs = TIMING_MS / fmax(median_ms(&bench, HOLDER), TIMING_MS / MOST_RUNS);
  bench.runs = max_i64((int64_t)runs, FEWEST_RUNS);
  return bench;
}

const char *measure_enter(Bench *bench, const Tuning *tuning, int64_t most_arena, bool is_probe) {
  const char *cause = build_apart(&(Entering){bench, CHALLENGER, most_arena, is_probe}, tuning);
  if (cause) return cause;
  Words arguments = {0};
  ADD_WORDS(bench->cx, &arguments, "--check");
  return run(bench, CHALLENGER, arguments, DISCARDED) ? NULL : "it does not give the same outputs";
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

Duel measure_duel(Bench *bench) {
  double ms[SEAT_COUNT][DUEL_ROUNDS] = {0};
  int rounds = 0;
  for (; rounds < DUEL_ROUNDS &&
         rounds_lost(ms[HOLDER], ms[CHALLENGER], rounds) <= DUEL_LOSSES_ALLOWED;
       rounds++)
    for (int turn = 0; turn < SEAT_COUNT; turn++) {
      const Seat seat = (Seat)((rounds + turn) % SEAT_COUNT);
      ms[seat][rounds] = median_ms(bench, seat);
    }
  const Duel duel = {{least(ms[HOLDER], rounds), least(ms[CHALLENGER], rounds)},
                     duel_is_won(ms[HOLDER], ms[CHALLENGER], rounds)};
  if (duel.challenger_won) {
    move_executable(bench->cx, seat_path(bench, CHALLENGER), seat_path(bench, HOLDER));
    bench->entries[HOLDER] = bench->entries[CHALLENGER];
  }
  return duel;
}

static void lower_step_times(const Bench *bench, Seat seat, double *best_ms) {
  json_t *report = run_timed(bench, seat, "--profile");
  const json_t *rows = json_object_get(report, "profile");
  for (size_t i = 0; i < json_array_size(rows); i++) {
    int step;
    double ms;
    if (!json_unpack(json_array_get(rows, i), "{s:i, s:F}", "step", &step, "ms", &ms) &&
        step >= 0 && step < bench->entries[seat].steps.count)
      best_ms[step] = best_ms[step] > 0 ? fmin(best_ms[step], ms) : ms;
  }
  json_decref(report);
}

void measure_profile(const Bench *bench, Table out_times[SEAT_COUNT]) {
  Context *cx = bench->cx;
  double *best_ms[SEAT_COUNT];
  for (Seat seat = 0; seat < SEAT_COUNT; seat++)
    best_ms[seat] = NEW_ARRAY(cx, double, bench->entries[seat].steps.count);
  for (int round = 0; round < PROFILE_ROUNDS; round++)
    for (Seat seat = 0; seat < SEAT_COUNT; seat++) lower_step_times(bench, seat, best_ms[seat]);
  for (Seat seat = 0; seat < SEAT_COUNT; seat++)
    for (int i = 0; i < bench->entries[seat].steps.count; i++) {
      const char *node = bench->entries[seat].steps.items[i].node;
      double *total = table_get(&out_times[seat], node);
      if (!total) table_set(cx, &out_times[seat], node, total = NEW(cx, double));
      *total += best_ms[seat][i];
    }
}

EngineChoices measure_engines(const Bench *bench) {
  EngineChoices choices = {0};
  json_t *report = run_timed(bench, HOLDER, "--time-engines");
  const json_t *rows = json_object_get(report, "engines");
  for (size_t i = 0; i < json_array_size(rows); i++) {
    const char *problem, *key;
    if (!json_unpack(json_array_get(rows, i), "{s:s, s:s}", "problem", &problem, "key", &key))
      PUSH(bench->cx, &choices,
           (EngineChoice){strtoull(problem, NULL, 16), pool_format(bench->cx, "%s", key)});
  }
  json_decref(report);
  return choices;
}
