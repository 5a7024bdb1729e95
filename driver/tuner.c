// The tuner starts from the plan that the cost model chose. First come the tilings, then other
// kernels for some nodes, then the kernels' own sizes, and last the engines of CUDA's libraries,
// which depend on the room that the rest leaves them.
//
// Tilings and kernels are many independent choices, so a probe makes them all at once and its
// profile shows which gained. Only what is put together from those has to win a duel.
#include "driver/tuner.h"

#include "codegen/cpu/arch.h"
#include "driver/measure.h"
#include "driver/planning.h"
#include "driver/toolchain.h"
#include "driver/tuning_file.h"

#include <string.h>

// How much faster a profile must show a node's other kernel to be, and a whole plan.
static const double LEAST_NODE_GAIN = 0.05, LEAST_PLAN_GAIN = 0.02;
// A size is tried if the steps that it affects take this share of the time, and for the CPU's
// blocks this long, short of which they fill none.
static const double LEAST_SHARE = 0.1, LEAST_BLOCKS_MS = 0.2;

static const double GREAT_GAIN = 0.04, NO_PROMISE = 1;
enum { REMATCHES = 3 };

typedef enum { STAGE_TILINGS, STAGE_KERNELS, STAGE_SIZES, STAGE_ESTIMATES, STAGE_COUNT } Stage;

typedef struct {
  Context *cx;
  Bench bench;
  const Workshop *workshop;
  FILE *verdicts; // or NULL
  Samples samples;
  Sample best; // the holder's
  int kept;
  Stage stage;
} Tuner;

static void show_progress(const Tuner *t, const char *task) {
  context_show_progress(t->cx, task, (int)t->stage, STAGE_COUNT);
}

static void conclude(const Tuner *t, const char *title, const char *verdict) {
  show_progress(t, NULL);
  if (!t->verdicts) return;
  fprintf(t->verdicts, "%-40s %s\n", title, verdict);
  fflush(t->verdicts);
}

static const Entry *holder(const Tuner *t) { return &t->bench.entries[HOLDER]; }
static long long challengers_arena(const Tuner *t) {
  return t->bench.entries[CHALLENGER].arena_bytes;
}

// A copy of the best so far, whose lists can grow without touching the original's.
static Tuning best_so_far(const Tuner *t) {
  Tuning tuning = holder(t)->tuning;
  tuning.kernels.items =
      pool_copy(t->cx, tuning.kernels.items, tuning.kernels.count, sizeof(KernelChoice));
  tuning.sizes.items = pool_copy(t->cx, tuning.sizes.items, tuning.sizes.count, sizeof(KernelSize));
  tuning.kernels.capacity = tuning.kernels.count;
  tuning.sizes.capacity = tuning.sizes.count;
  return tuning;
}

static bool enter(Tuner *t, const char *title, const Tuning *tuning, bool is_probe) {
  show_progress(t, title);
  const char *obstacle = measure_enter(&t->bench, tuning, t->workshop->limits.arena, is_probe);
  if (obstacle)
    conclude(t, title, pool_format(t->cx, "dropped: %.*s", (int)strcspn(obstacle, "\n"), obstacle));
  return !obstacle;
}

// One that profiles have `promised` to take a much smaller share of the holder's time may have lost
// to noise, and gets more duels.
static bool challenge(Tuner *t, const char *title, const Tuning *tuning, double promised) {
  if (!enter(t, title, tuning, false)) return false;
  Duel duel = measure_duel(&t->bench);
  for (int i = 0; i < REMATCHES && !duel.challenger_won && promised < 1 - GREAT_GAIN; i++)
    duel = measure_duel(&t->bench);
  t->kept += duel.challenger_won;
  conclude(t, title,
           pool_format(t->cx, "%.4g ms against %.4g, arena %lld%s", duel.ms[CHALLENGER],
                       duel.ms[HOLDER], challengers_arena(t), duel.challenger_won ? ": kept" : ""));
  return duel.challenger_won;
}

static void profile_holder(Tuner *t) {
  t->best = measure_profile(&t->bench, HOLDER);
  PUSH(t->cx, &t->samples, t->best);
}

// Tilings

static const char *tiling_title(Context *cx, const char *kind, const Tuning *tuning) {
  Text title = text_new(cx);
  const int chains = tuning->tiling.cuts.count;
  text_print(&title, "%s: %d chain%s", kind, chains, chains == 1 ? "" : "s");
  if (tuning->tiling.variant && tuning->tiling.variant != VARIANT_LOOSENED)
    text_print(&title, ", recomputing");
  if (tuning->tiling.panes.count) text_print(&title, ", panes");
  if (tuning->staging) text_print(&title, ", window %lld", (long long)tuning->staging);
  return text_string(&title);
}

static void probe_tiling(Tuner *t, const char *kind, const Tuning *tuning) {
  for (const Sample *old = t->samples.items; old < t->samples.items + t->samples.count; old++)
    if (same_tiling(&old->tuning.tiling, &tuning->tiling) && old->tuning.staging == tuning->staging)
      return;
  const char *title = tiling_title(t->cx, kind, tuning);
  if (!enter(t, title, tuning, true)) return;
  const Sample sample = measure_profile(&t->bench, CHALLENGER);
  PUSH(t->cx, &t->samples, sample);
  conclude(t, title,
           pool_format(t->cx, "%.2f of the untuned time, arena %lld", sample.total,
                       challengers_arena(t)));
}

static void probe_tilings(Tuner *t, const char *kind, Tunings tunings) {
  for (int i = 0; i < tunings.count; i++) probe_tiling(t, kind, &tunings.items[i]);
}

static void probe_reshapings(Tuner *t, const Tuning *tuning) {
  static const char *const kinds[RESHAPING_COUNT] = {"taller bands", "shorter bands", "other axes"};
  for (Reshaping how = 0; how < RESHAPING_COUNT; how++) {
    const Tuning rival = rival_reshaped(t->workshop, tuning, how);
    probe_tiling(t, kinds[how], &rival);
  }
}

// Of the holder and each probe that fits as it was timed, the best that grafting makes.
static Sample fastest_graft(const Tuner *t) {
  Sample fastest = graft_fastest(t->workshop, &t->best, t->samples);
  for (const Sample *stock = t->samples.items; stock < t->samples.items + t->samples.count;
       stock++) {
    Tuning fitted = stock->tuning;
    if (!workshop_fit(t->workshop, &fitted) || fitted.staging != stock->tuning.staging) continue;
    const Sample grafted = graft_fastest(t->workshop, stock, t->samples);
    if (grafted.total < fastest.total * (1 - LEAST_PLAN_GAIN)) fastest = grafted;
  }
  return fastest;
}

static Corrections corrections_so_far(const Tuner *t) {
  show_progress(t, "fitting the cost model");
  return calibrate(t->workshop, t->samples, t->bench.untuned_ms * 1e6);
}

static void try_tilings(Tuner *t) {
  enum { MOST_ROUNDS = 2 };
  probe_tilings(t, "for the cost model", rivals_far_apart(t->workshop));
  for (int round = 0; round < MOST_ROUNDS; round++) {
    const Corrections corrections = corrections_so_far(t);
    probe_tilings(t, "by the corrected model", rivals_of_model(t->workshop, &corrections));
    const Sample promising = fastest_graft(t);
    probe_reshapings(t, &promising.tuning);
    const Sample fastest = fastest_graft(t);
    if (same_tiling(&fastest.tuning.tiling, &t->best.tuning.tiling) ||
        fastest.total > t->best.total * (1 - LEAST_PLAN_GAIN) ||
        !challenge(t, tiling_title(t->cx, "the best of each", &fastest.tuning), &fastest.tuning,
                   fastest.total / t->best.total))
      return;
    profile_holder(t);
  }
}

static void try_windows(Tuner *t) {
  const int64_t usual = holder(t)->tuning.staging, windows[] = {usual / 2, usual * 2};
  for (int i = 0; usual && i < COUNT_OF(windows); i++) {
    Tuning tuning = best_so_far(t);
    tuning.staging = windows[i];
    if (workshop_fit(t->workshop, &tuning) && tuning.staging == windows[i] &&
        challenge(t, pool_format(t->cx, "window %lld", (long long)windows[i]), &tuning, NO_PROMISE))
      profile_holder(t);
  }
}

// Kernels

static Words other_kernels(const Tuner *t) {
  Words names = {0};
  for (int i = 0; i < holder(t)->steps.count; i++) {
    const Words others = holder(t)->steps.items[i].other_kernels;
    for (int j = 0; j < others.count; j++)
      if (words_find(names, others.items[j]) < 0) PUSH(t->cx, &names, others.items[j]);
  }
  return names;
}

static void choose_kernel(Context *cx, Tuning *tuning, KernelChoice choice) {
  int i = 0;
  while (i < tuning->kernels.count && strcmp(tuning->kernels.items[i].node, choice.node) != 0) i++;
  if (i == tuning->kernels.count) PUSH(cx, &tuning->kernels, choice);
  tuning->kernels.items[i] = choice;
}

static double node_time(const Sample *sample, const char *node) {
  double time = 0;
  for (int i = 0; i < sample->nodes.count; i++)
    if (!strcmp(sample->nodes.items[i].node, node)) time += sample->nodes.items[i].time;
  return time;
}

static void try_kernel(Tuner *t, const char *kernel) {
  Context *cx = t->cx;
  Tuning everywhere = best_so_far(t), where_faster = best_so_far(t);
  Words nodes = {0};
  for (int i = 0; i < holder(t)->steps.count; i++) {
    const StepOutline *step = &holder(t)->steps.items[i];
    if (words_find(step->other_kernels, kernel) < 0 || words_find(nodes, step->node) >= 0) continue;
    PUSH(cx, &nodes, step->node);
    choose_kernel(cx, &everywhere, (KernelChoice){step->node, kernel});
  }
  const char *title = pool_format(cx, "kernel %s", kernel);
  if (!enter(t, title, &everywhere, true)) return;
  const Sample probe = measure_profile(&t->bench, CHALLENGER);
  int gains = 0;
  double saved = 0;
  for (int i = 0; i < nodes.count; i++) {
    const char *node = nodes.items[i];
    const double before = node_time(&t->best, node), after = node_time(&probe, node);
    if (after >= before * (1 - LEAST_NODE_GAIN)) continue;
    saved += before - after;
    choose_kernel(cx, &where_faster, (KernelChoice){node, kernel});
    gains++;
  }
  title = pool_format(cx, "%s for %d of %d nodes", title, gains, nodes.count);
  if (saved < t->best.total * LEAST_PLAN_GAIN)
    conclude(t, title, gains ? "too small a gain" : "faster for none");
  else if (challenge(t, title, &where_faster, 1 - saved / t->best.total))
    profile_holder(t);
}

// Sizes and engines

static bool affects(const Tunable *tunable, const StepOutline *step) {
  if (!step->kernel || !(tunable->primitives >> step->primitive & 1)) return false;
  for (const char *const *name = tunable->kernels; name && *name; name++)
    if (strcmp(*name, step->kernel) == 0) return true;
  return !tunable->kernels;
}

static bool matters(const Tuner *t, const Tunable *tunable) {
  const Target *target = t->workshop->search.target;
  if (tunable->needs_threads && target->threads == 1) return false;
  double all_ms = 0, ms = 0;
  for (int i = 0; i < holder(t)->steps.count; i++) {
    const StepOutline *step = &holder(t)->steps.items[i];
    all_ms += step->best_ms;
    if (affects(tunable, step)) ms += step->best_ms;
  }
  const bool is_of_caches = target->device == DEVICE_CPU && !tunable->needs_threads;
  return ms >= LEAST_SHARE * all_ms && (!is_of_caches || ms >= LEAST_BLOCKS_MS);
}

static KernelSizes sizes_to_try(const Tuner *t) {
  const Target *target = t->workshop->search.target;
  KernelSizes sizes = {0};
  for (int i = 0; i < target->tunable_count; i++) {
    const Tunable *tunable = &target->tunables[i];
    for (int j = 0; j < COUNT_OF(tunable->values) && tunable->values[j] && matters(t, tunable); j++)
      PUSH(t->cx, &sizes, (KernelSize){tunable->name, tunable->values[j]});
  }
  return sizes;
}

// The values of one name are tried in a row, so only the last size can have the same name.
static void try_size(Tuner *t, KernelSize size) {
  Tuning tuning = best_so_far(t);
  if (tuning.sizes.count && !strcmp(tuning.sizes.items[tuning.sizes.count - 1].name, size.name))
    tuning.sizes.count--;
  PUSH(t->cx, &tuning.sizes, size);
  challenge(t, pool_format(t->cx, "%s=%lld", size.name, (long long)size.value), &tuning,
            NO_PROMISE);
}

static void try_engines(Tuner *t) {
  Tuning tuning = best_so_far(t);
  show_progress(t, "engines");
  tuning.engines = measure_engines(&t->bench);
  if (tuning.engines.count)
    challenge(t, pool_format(t->cx, "timed engines for %d problems", tuning.engines.count), &tuning,
              NO_PROMISE);
  else
    conclude(t, "engines", "no step has one");
}

// The whole

static void try_all(Tuner *t) {
  conclude(t, tiling_title(t->cx, "untuned", &holder(t)->tuning),
           pool_format(t->cx, "%.4g ms, arena %lld", t->bench.untuned_ms,
                       (long long)holder(t)->arena_bytes));
  profile_holder(t);
  try_tilings(t);
  try_windows(t);
  t->stage = STAGE_KERNELS;
  const Words kernels = other_kernels(t);
  for (int i = 0; i < kernels.count; i++) try_kernel(t, kernels.items[i]);
  t->stage = STAGE_SIZES;
  const KernelSizes sizes = sizes_to_try(t);
  for (int i = 0; i < sizes.count; i++) try_size(t, sizes.items[i]);
  if (t->workshop->search.target->device == DEVICE_CUDA) try_engines(t);
}

static double estimated_ms(const Tuner *t, const Tuning *tuning) {
  Search s;
  const Strategy strategy = workshop_restore(t->workshop, tuning, &s);
  const double ns = strategy_try(&s, strategy).ns;
  return corrected_ns(s.target, &tuning->corrections, &strategy.tiling, ns) / 1e6;
}

// A duel's winner has had luck on its side, so the gain is timed afresh, and may prove to be none.
static Tuned conclude_all(Tuner *t, Words subject) {
  t->stage = STAGE_ESTIMATES;
  const Sample last = t->kept ? measure_profile(&t->bench, HOLDER) : t->best;
  if (last.total >= 1) t->kept = 0;
  const double share = t->kept ? last.total : 1;
  const Entry *winner = &t->bench.entries[t->kept ? HOLDER : UNTUNED];
  Tuning tuning = winner->tuning;
  const bool has_sizes = tuning.sizes.count || tuning.engines.count;
  if (t->kept && !has_sizes) PUSH(t->cx, &t->samples, last);
  tuning.corrections = corrections_so_far(t);
  if (has_sizes) tuning.corrections.figures[FIGURE_SIZES] = share / t->best.total;
  if (tuning.corrections.costs.count)
    conclude(t, pool_format(t->cx, "cost model, from %d profiles", t->samples.count),
             pool_format(t->cx, "estimates %.4g ms, and the plan takes %.4g",
                         estimated_ms(t, &tuning), share * t->bench.untuned_ms));
  return (Tuned){tuning_print(t->cx, subject, &tuning), t->kept, 1 / share, winner->arena_bytes};
}

static void check_can_be_timed(Context *cx, const Options *options) {
  if (options->emulate)
    fail_with(cx, STATUS_BAD_USAGE,
              "the emulator's times say nothing of a GPU's; tune on a GPU, without --emulate");
  if (options->target.device != DEVICE_CPU) return;
  const char *machine = cpu_arch_find(cx, options->target.arch)->machine;
  if (machine_is_foreign(machine))
    fail_with(cx, STATUS_BAD_USAGE, "code for %s cannot be timed here; tune on such a machine",
              machine);
}

Tuned tuner_run(Context *cx, const Options *options, Words arguments, FILE *verdicts) {
  check_can_be_timed(cx, options);
  Graph *graph = import_model(cx, options);
  const Words subject = tuning_subject(graph, target_create(cx, &options->target), options);
  TuningReport report = {.opens_workshop = true};
  Options opening = *options;
  opening.pipeline.tuning_report = &report;
  plan_model(graph, &opening);
  cx->file = cx->place = NULL;

  Tuner t = {cx, measure_open(cx, options, arguments, &report.workshop->untuned), report.workshop,
             verdicts};
  try_all(&t);
  return conclude_all(&t, subject);
}
