// Replays a Tuning, and lists the strategies that `arenac tune` should time.
#include "passes/search/tuning.h"

#include "passes/search/arena.h"
#include "passes/search/budget.h"

#include <string.h>

enum {
  MOST_TILINGS = 8,  // to be timed
  MOST_PLANNED = 32, // in looking for those
  CLOSELY_SEARCHED = 4,
};
// The cost model is rough, but not so rough that a slower tiling than this would win.
static const double SLOWEST_RIVAL = 1.5;

static void lapse(Context *cx, const PipelineOptions *options, const char *sentence) {
  PUSH(cx, &options->tuning_report->lapses, sentence);
}

static const Kernel *kernel_called(const Target *target, const char *name) {
  for (int i = 0; i < target->kernels.count; i++)
    if (strcmp(target->kernels.items[i]->name, name) == 0) return target->kernels.items[i];
  return NULL;
}

static bool offers_size(const Target *target, KernelSize size) {
  for (int i = 0; i < target->tunable_count; i++) {
    const Tunable *tunable = &target->tunables[i];
    for (int j = 0; j < COUNT_OF(tunable->values); j++)
      if (size.value && tunable->values[j] == size.value && strcmp(tunable->name, size.name) == 0)
        return true;
  }
  return false;
}

const Target *tuning_target(Context *cx, const Target *target, const PipelineOptions *options) {
  const Tuning *tuning = options->tuning;
  Target *tuned = pool_copy(cx, target, 1, sizeof *target);
  tuned->engines = tuning->engines;
  for (int i = 0; i < tuning->kernels.count; i++) {
    const KernelChoice *choice = &tuning->kernels.items[i];
    const Kernel *kernel = kernel_called(target, choice->kernel);
    if (kernel) table_set(cx, &tuned->preferred_kernels, choice->node, (void *)kernel);
  }
  for (int i = 0; i < tuning->sizes.count; i++) {
    const KernelSize size = tuning->sizes.items[i];
    if (offers_size(target, size))
      PUSH(cx, &tuned->sizes, size);
    else
      lapse(cx, options,
            pool_format(cx, "%s cannot be %lld, so it keeps its usual value",
                        quote_for_terminal(cx, size.name), (long long)size.value));
  }
  return tuned;
}

static bool plans_within(const Search *s, const Strategy *strategy, int64_t most_arena) {
  const Trial trial = strategy_try(s, *strategy);
  return trial.arena <= most_arena && trial_fits(&trial, limits_of(s->options));
}

bool tuning_strategy(Graph *graph, const Target *target, const PipelineOptions *options,
                     Strategy *out) {
  const Search s = {graph->cx, target, options};
  const Tuning *tuning = options->tuning;
  *out = (Strategy){.staging = tuning->staging, .room = tuning->room};
  const char *obstacle = tiling_restore(graph, target, &tuning->tiling, &out->tiling);
  if (!obstacle && out->staging && !options->limits_total) obstacle = "it streams with no budget";
  if (!obstacle && !plans_within(&s, out, INT64_MAX)) obstacle = "it does not meet the limit";
  if (obstacle)
    lapse(s.cx, options,
          pool_format(s.cx, "the stored tiling is not used, since %s; one is searched for instead",
                      obstacle));
  return !obstacle;
}

void tuning_report_unused_kernels(const Plan *plan, const PipelineOptions *options) {
  Context *cx = plan->graph->cx;
  Table followed = {0};
  for (int i = 0; i < plan->steps.count; i++) {
    Step *step = plan->steps.items[i];
    if (step->kind == STEP_KERNEL &&
        step->kernel == table_get(&plan->target->preferred_kernels, node_name(step->node)))
      table_set(cx, &followed, node_name(step->node), step);
  }
  for (int i = 0; i < options->tuning->kernels.count; i++) {
    const KernelChoice *choice = &options->tuning->kernels.items[i];
    if (!table_get(&followed, choice->node))
      lapse(cx, options,
            pool_format(cx, "the kernel '%s' takes no node called '%s', so the usual one is used",
                        quote_for_terminal(cx, choice->kernel),
                        quote_for_terminal(cx, choice->node)));
  }
}

static bool same_cut(Cut a, Cut b) {
  return a.first == b.first && a.last == b.last && a.axis == b.axis && a.rows == b.rows &&
         a.region == b.region;
}

static bool same_strategy(const Tuning *a, const Tuning *b) {
  bool same = a->staging == b->staging && a->tiling.variant == b->tiling.variant &&
              a->tiling.cuts.count == b->tiling.cuts.count &&
              a->tiling.panes.count == b->tiling.panes.count;
  for (int i = 0; same && i < a->tiling.cuts.count; i++)
    same = same_cut(a->tiling.cuts.items[i].cut, b->tiling.cuts.items[i].cut);
  return same;
}

// False if it is listed already.
static bool add_candidate(const Search *s, const Strategy *strategy) {
  TuningReport *report = s->options->tuning_report;
  const Tuning tuning = {tiling_store(&strategy->tiling, s->target), strategy->staging,
                         strategy->room};
  for (int i = 0; i < report->candidates.count; i++)
    if (same_strategy(&report->candidates.items[i], &tuning)) return false;
  PUSH(s->cx, &report->candidates, tuning);
  return true;
}

// With no size to fill, speed is not bought with memory unless --workspace fast says so.
static int64_t most_arena(const Search *s, const Strategy *chosen) {
  const PipelineOptions *o = s->options;
  const bool wants_smallest = o->limits_arena && o->max_arena == ARENA_SMALLEST;
  if (o->limits_arena && !wants_smallest) return o->max_arena;
  if (!wants_smallest && (o->limits_total || o->extra_workspace == WORKSPACE_FAST))
    return INT64_MAX;
  return strategy_try(s, *chosen).arena;
}

// The first few that fit, which the cost model cannot tell apart, and then ever sparser ones.
static void add_tilings(const Search *s, Graph *graph, const Strategy *chosen) {
  const Limits limits = {limits_of(s->options).total, s->options->tuning_report->most_arena};
  const int64_t room = min_i64(limits.total, limits.arena);
  const Tilings tilings = tilings_rank(s->cx, tilings_list(graph, s->target, true));
  int added = 0;
  for (int i = 0, planned = 0; i < tilings.count && added < MOST_TILINGS && planned < MOST_PLANNED;
       i += added < CLOSELY_SEARCHED ? 1 : added - 1) {
    const Tiling *tiling = &tilings.items[i];
    if (tiling->estimated_ns > chosen->tiling.estimated_ns * SLOWEST_RIVAL) break;
    if (tiling->estimated_peak - tiling->estimated_peak / 3 > room) continue;
    planned++;
    Trial trial = strategy_try(s, (Strategy){*tiling});
    if (trial.total > limits.total) trial = budget_stream(s, &trial, limits);
    if (trial_fits(&trial, limits)) added += add_candidate(s, &trial.strategy);
  }
}

static void add_stagings(const Search *s, const Strategy *chosen) {
  const int64_t stagings[] = {chosen->staging / 2, chosen->staging * 2};
  for (int i = 0; i < COUNT_OF(stagings); i++) {
    const Strategy strategy = {chosen->tiling, stagings[i], chosen->room};
    if (plans_within(s, &strategy, s->options->tuning_report->most_arena))
      add_candidate(s, &strategy);
  }
}

void tuning_list_candidates(Graph *graph, const Target *target, const PipelineOptions *options,
                            const Strategy *chosen) {
  const Search s = {graph->cx, target, options};
  options->tuning_report->most_arena = most_arena(&s, chosen);
  add_candidate(&s, chosen);
  if (context_enabled(s.cx, "tile")) add_tilings(&s, graph, chosen);
  if (chosen->staging) add_stagings(&s, chosen);
}
