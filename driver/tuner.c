// The tuner starts from the plan that the cost model chose, and tries one change at a time. First
// come the tilings, then other kernels for some nodes, then the kernels' own sizes, and last the
// engines of CUDA's libraries, which depend on the room that the rest leaves them.
#include "driver/tuner.h"

#include "codegen/cpu/arch.h"
#include "driver/measure.h"
#include "driver/planning.h"
#include "driver/toolchain.h"
#include "driver/tuning_file.h"

#include <string.h>

// A node changes its kernel if the profile shows it to be this much faster.
static const double LEAST_NODE_GAIN = 0.05;

typedef struct {
  Context *cx;
  Bench bench;
  const TuningReport *report;
  const Target *target;
  FILE *verdicts;  // or NULL
  int done, total; // candidates
  double speedup;  // the product of the duels won
  int kept;
} Tuner;

static void conclude(Tuner *t, const char *title, const char *verdict) {
  context_show_progress(t->cx, NULL, 0, 0);
  t->done++;
  if (!t->verdicts) return;
  fprintf(t->verdicts, "%-40s %s\n", title, verdict);
  fflush(t->verdicts);
}

static const Entry *holder(const Tuner *t) { return &t->bench.entries[HOLDER]; }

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
  context_show_progress(t->cx, title, t->done, t->total);
  const char *obstacle = measure_enter(&t->bench, tuning, t->report->most_arena, is_probe);
  if (obstacle)
    conclude(t, title, pool_format(t->cx, "dropped: %.*s", (int)strcspn(obstacle, "\n"), obstacle));
  return !obstacle;
}

static void challenge(Tuner *t, const char *title, const Tuning *tuning) {
  if (!enter(t, title, tuning, false)) return;
  const Duel duel = measure_duel(&t->bench);
  if (duel.challenger_won) t->kept++, t->speedup *= duel.ms[HOLDER] / duel.ms[CHALLENGER];
  conclude(t, title,
           pool_format(t->cx, "%.4g ms against %.4g, arena %lld%s", duel.ms[CHALLENGER],
                       duel.ms[HOLDER], (long long)t->bench.entries[CHALLENGER].arena_bytes,
                       duel.challenger_won ? ": kept" : ""));
}

static const char *strategy_title(Context *cx, const Tuning *tuning) {
  Text title = text_new(cx);
  const int chains = tuning->tiling.cuts.count;
  text_print(&title, "%d tiled chain%s", chains, chains == 1 ? "" : "s");
  if (tuning->tiling.variant && tuning->tiling.variant != VARIANT_LOOSENED)
    text_print(&title, ", recomputing");
  if (tuning->staging) text_print(&title, ", window %lld", (long long)tuning->staging);
  return text_string(&title);
}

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

// One build gives the kernel every node that it accepts. Its profile shows which should keep it.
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
  Table times[SEAT_COUNT] = {0};
  measure_profile(&t->bench, times);
  int gains = 0;
  for (int i = 0; i < nodes.count; i++) {
    const double *before = table_get(&times[HOLDER], nodes.items[i]);
    const double *after = table_get(&times[CHALLENGER], nodes.items[i]);
    if (!before || !after || *after >= *before * (1 - LEAST_NODE_GAIN)) continue;
    choose_kernel(cx, &where_faster, (KernelChoice){nodes.items[i], kernel});
    gains++;
  }
  title = pool_format(cx, "%s for %d of %d nodes", title, gains, nodes.count);
  if (gains)
    challenge(t, title, &where_faster);
  else
    conclude(t, title, "faster for none");
}

static KernelSizes sizes_to_try(const Tuner *t) {
  KernelSizes sizes = {0};
  for (int i = 0; i < t->target->tunable_count; i++) {
    const Tunable *tunable = &t->target->tunables[i];
    bool matters = false;
    for (int j = 0; j < holder(t)->steps.count; j++)
      matters = matters || (tunable->primitives >> holder(t)->steps.items[j].primitive & 1);
    for (int j = 0; matters && j < COUNT_OF(tunable->values) && tunable->values[j]; j++)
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
  challenge(t, pool_format(t->cx, "%s=%lld", size.name, (long long)size.value), &tuning);
}

static void try_engines(Tuner *t) {
  Tuning tuning = best_so_far(t);
  context_show_progress(t->cx, "engines", t->done, t->total);
  tuning.engines = measure_engines(&t->bench);
  if (tuning.engines.count)
    challenge(t, pool_format(t->cx, "timed engines for %d problems", tuning.engines.count),
              &tuning);
  else
    conclude(t, "engines", "no step has one");
}

static void try_all(Tuner *t) {
  Context *cx = t->cx;
  const Tuning *strategies = t->report->candidates.items;
  const Words kernels = other_kernels(t);
  const KernelSizes sizes = sizes_to_try(t);
  const bool has_engines = t->target->device == DEVICE_CUDA;
  t->total = t->report->candidates.count + kernels.count + sizes.count + has_engines;
  conclude(t, strategy_title(cx, &strategies[0]),
           pool_format(cx, "untuned, arena %lld", (long long)holder(t)->arena_bytes));
  for (int i = 1; i < t->report->candidates.count; i++)
    challenge(t, strategy_title(cx, &strategies[i]), &strategies[i]);
  for (int i = 0; i < kernels.count; i++) try_kernel(t, kernels.items[i]);
  for (int i = 0; i < sizes.count; i++) try_size(t, sizes.items[i]);
  if (has_engines) try_engines(t);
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
  TuningReport report = {.lists_candidates = true};
  Options listing = *options;
  listing.pipeline.tuning_report = &report;
  const Target *target = plan_model(graph, &listing)->target;
  cx->file = cx->place = NULL;

  Tuner t = {cx,       measure_open(cx, options, arguments, &report.candidates.items[0]),
             &report,  target,
             verdicts, .speedup = 1};
  try_all(&t);
  return (Tuned){tuning_print(cx, subject, &holder(&t)->tuning), t.kept, t.speedup,
                 holder(&t)->arena_bytes};
}
