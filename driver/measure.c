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
#include <string.h>

#define REFERENCE "reference"
#define DISCARDED "/dev/null"

enum { FEWEST_RUNS = 2, MOST_RUNS = 500, PROFILE_ROUNDS = 5 };
static const double TIMING_MS = 25, CLOCK_TICK_MS = 1e-6, LEAST_GAIN = 0.02;
static const char *const seat_names[SEAT_COUNT] = {"holder", "challenger", "untuned"};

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
  outline.kernel = step->kernel->name;
  for (int i = 0; i < step->node->inputs.count; i++)
    if (step->needs.inputs[i].read_from_file) return outline; // the budget chose this kernel
  for (int i = 0; i < target->kernels.count && step->node->origins.count; i++) {
    const Kernel *kernel = target->kernels.items[i];
    if (strcmp(kernel->name, step->kernel->name) != 0 && !kernel->last_resort &&
        kernel_takes(target, kernel, step->node))
      PUSH(cx, &outline.other_kernels, kernel->name);
  }
  return outline;
}

// A plan streams only under a budget, though it be a boundless one.
static void lift_limits(PipelineOptions *options, const Tuning *tuning) {
  options->limits_arena = false;
  options->limits_total = tuning->staging > 0;
  options->budget = INT64_MAX / 2;
}

static void build_entry(Context *cx, void *argument) {
  const Entering *entering = argument;
  Bench *bench = entering->bench;
  Entry *entry = &bench->entries[entering->seat];
  TuningReport report = {0};
  Options options = *bench->options;
  options.pipeline.tuning = &entry->tuning;
  options.pipeline.tuning_report = &report;
  if (entering->is_probe) lift_limits(&options.pipeline, &entry->tuning);
  const Plan *plan = plan_model(import_model(cx, &options), &options);
  cx->file = cx->place = NULL;
  if (report.lapses.count) fail(cx, "%s", report.lapses.items[0]);
  if (!entering->is_probe && plan->arena_bytes > entering->most_arena)
    fail(cx, "its arena would be %lld bytes", (long long)plan->arena_bytes);

  entry->arena_bytes = plan->arena_bytes;
  for (int i = 0; i < plan->steps.count; i++)
    PUSH(bench->cx, &entry->steps, outline_step(bench->cx, plan->target, plan->steps.items[i]));
  const char *scratch = scratch_create(cx, bench->folder);
  build_executable(plan, &options, scratch);
  move_executable(cx, path_join(cx, scratch, PROGRAM_NAME), entry->program);
}

// The cause of a failure, or NULL.
static const char *build_apart(Entering *entering, const Tuning *tuning) {
  Bench *bench = entering->bench;
  bench->entries[entering->seat] = (Entry){*tuning, seat_path(bench, entering->seat)};
  Context *cx = bench->cx;
  if (context_try_apart(cx, build_entry, entering) == STATUS_OK) return NULL;
  context_stop_if_asked(cx);
  return pool_format(cx, "%s", cx->message);
}

// Running

// On the inputs that the untuned plan saved. Returns whether it succeeded.
static bool run(const Bench *bench, Seat seat, Words arguments, const char *output) {
  Context *cx = bench->cx;
  Launch launch = {.program = bench->entries[seat].program,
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

// Whatever else the machine does can only add to a time, so the fastest run counts. It releases
// the report.
static double fastest_run_ms(Bench *bench, Seat seat, json_t *report) {
  double ms;
  const bool is_given = !json_unpack(report, "{s:F}", "min_ms", &ms);
  json_decref(report);
  if (!is_given) fail(bench->cx, "a candidate gave no time");
  ms = fmax(ms, CLOCK_TICK_MS);
  if (bench->entries[seat].program == bench->entries[UNTUNED].program)
    bench->untuned_ms = fmin(bench->untuned_ms, ms);
  return ms;
}

static double time_ms(Bench *bench, Seat seat) {
  return fastest_run_ms(bench, seat, run_timed(bench, seat, NULL));
}

Bench measure_open(Context *cx, const Options *options, Words arguments, const Tuning *untuned) {
  Bench bench = {cx, options, scratch_create(cx, NULL), .runs = FEWEST_RUNS,
                 .untuned_ms = INFINITY};
  const char *cause = build_apart(&(Entering){&bench, UNTUNED, INT64_MAX}, untuned);
  if (cause) fail(cx, "%s", cause);
  if (record_run(cx, options, seat_path(&bench, UNTUNED), arguments,
                 path_join(cx, bench.folder, REFERENCE)))
    fail(cx, "the untuned program does not run here, so nothing can be timed");
  const double runs = TIMING_MS / fmax(time_ms(&bench, UNTUNED), TIMING_MS / MOST_RUNS);
  bench.runs = max_i64((int64_t)runs, FEWEST_RUNS);
  bench.entries[HOLDER] = bench.entries[UNTUNED];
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
  double ms[DUELLISTS][DUEL_ROUNDS] = {0};
  int rounds = 0;
  for (; rounds < DUEL_ROUNDS &&
         rounds_lost(ms[HOLDER], ms[CHALLENGER], rounds) <= DUEL_LOSSES_ALLOWED;
       rounds++)
    for (int turn = 0; turn < DUELLISTS; turn++) {
      const Seat seat = (Seat)((rounds + turn) % DUELLISTS);
      ms[seat][rounds] = time_ms(bench, seat);
    }
  const Duel duel = {{least(ms[HOLDER], rounds), least(ms[CHALLENGER], rounds)},
                     duel_is_won(ms[HOLDER], ms[CHALLENGER], rounds)};
  if (duel.challenger_won) {
    move_executable(bench->cx, seat_path(bench, CHALLENGER), seat_path(bench, HOLDER));
    bench->entries[HOLDER] = bench->entries[CHALLENGER];
    bench->entries[HOLDER].program = seat_path(bench, HOLDER);
  }
  return duel;
}

// Lowers each step's best time, and returns that of a whole run.
static double profile_ms(Bench *bench, Seat seat) {
  const Entry *entry = &bench->entries[seat];
  json_t *report = run_timed(bench, seat, "--profile");
  const json_t *rows = json_object_get(report, "profile");
  for (size_t i = 0; i < json_array_size(rows); i++) {
    int step;
    double ms;
    if (json_unpack(json_array_get(rows, i), "{s:i, s:F}", "step", &step, "ms", &ms) || step < 0 ||
        step >= entry->steps.count)
      continue;
    double *best_ms = &entry->steps.items[step].best_ms;
    *best_ms = *best_ms > 0 ? fmin(*best_ms, ms) : ms;
  }
  return fastest_run_ms(bench, seat, report);
}

static int compare_ratios(const void *left, const void *right) {
  const double a = *(const double *)left, b = *(const double *)right;
  return (a > b) - (a < b);
}

// The median of the rounds' ratios.
static double share_of_untuned(Bench *bench, Seat seat) {
  const bool is_untuned = bench->entries[seat].program == bench->entries[UNTUNED].program;
  double ratios[PROFILE_ROUNDS];
  for (int round = 0; round < PROFILE_ROUNDS; round++) {
    const double ms = profile_ms(bench, seat);
    ratios[round] = is_untuned ? 1 : ms / time_ms(bench, UNTUNED);
  }
  qsort(ratios, PROFILE_ROUNDS, sizeof *ratios, compare_ratios);
  return ratios[PROFILE_ROUNDS / 2];
}

// The steps only divide the total, since no run has all of them at their best.
Sample measure_profile(Bench *bench, Seat seat) {
  const Entry *entry = &bench->entries[seat];
  Sample sample = {entry->tuning, .total = share_of_untuned(bench, seat)};
  const StepOutline *const end = entry->steps.items + entry->steps.count;
  double all_ms = CLOCK_TICK_MS;
  for (const StepOutline *step = entry->steps.items; step < end; step++) all_ms += step->best_ms;
  for (const StepOutline *step = entry->steps.items; step < end; step++)
    PUSH(bench->cx, &sample.nodes, (NodeTime){step->node, sample.total * step->best_ms / all_ms});
  return sample;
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
