// A rung is a limit, a fixed share of the step's own peak, with or without tiling in view. Solving
// one takes milliseconds, but tiling has to price each graph that is built. So all are solved, and
// only those are built that differ enough.
#include "passes/recompute/ladder.h"

#include "passes/recompute/step.h"

#include <math.h>

enum {
  RUNG_COUNT = 48,
  MOST_FAILURES = 2, // in a row, before a ladder ends
  MANY_TASKS = 2500, // a step of N times as many takes only every Nth rung, and builds fewer
};
static const double NEXT_RUNG = 0.92;
static const double SLOWEST_RUNG = 3.5; // as a ratio to the step without repeats
// A rung is built if the next would be so much slower, or so much smaller, than the last that was.
static const double BUILT_SLOWDOWN = 1.14, BUILT_SHRINKAGE = 1.4;

typedef struct {
  int number;
  Itinerary itinerary;
} Rung;
typedef VECTOR(Rung) Rungs;

typedef struct {
  Context *cx;
  StepProblem step;
  Itinerary plain;
  int stride;
} Ladder;

double step_demerit(int64_t bytes, double ns) {
  enum { MEMORY_FOR_TIME = 8 };
  return log((double)max_i64(bytes, 1)) + MEMORY_FOR_TIME * log(fmax(ns, 1));
}

static Ladder ladder_new(Graph *graph, const Target *target) {
  Ladder ladder = {graph->cx, step_problem_new(graph, target)};
  ladder.plain = repeats_none(graph->cx, &ladder.step.problem);
  ladder.stride = 1 + ladder.step.problem.tasks.count / MANY_TASKS;
  return ladder;
}

static int number_of(int rung, bool in_bands) { return VARIANT_FIRST_RUNG + 2 * rung + in_bands; }

static int64_t limit_at(const Ladder *ladder, int rung) {
  double limit = (double)ladder->plain.peak;
  for (int i = 0; i <= rung; i++) limit *= NEXT_RUNG;
  return (int64_t)limit;
}

// False if there is nothing for tiling to do at this rung.
static bool prepare(Ladder *ladder, int rung, bool in_bands) {
  expect_no_bands(&ladder->step);
  return !in_bands || expect_bands_between_sums(&ladder->step) ||
         expect_bands_around_giants(&ladder->step, limit_at(ladder, rung));
}

static Itinerary solve(const Ladder *ladder, int rung) {
  context_show_progress(ladder->cx, "choosing what to recompute", 0, 0);
  context_stop_if_asked(ladder->cx);
  return repeats_solve(ladder->cx, &ladder->step.problem, limit_at(ladder, rung),
                       ladder->plain.cost * SLOWEST_RUNG);
}

static bool has_repeats(const Itinerary *itinerary) {
  for (int i = 0; i < itinerary->runs.count; i++)
    if (itinerary->runs.items[i].is_repeat) return true;
  return false;
}

// Each is smaller and slower than the last. It ends soon after the first that is over `slowest`.
static Rungs climb_down(Ladder *ladder, bool in_bands, double slowest) {
  Rungs rungs = {0};
  for (int rung = 0, failures = 0; rung < RUNG_COUNT && failures < MOST_FAILURES;
       rung += ladder->stride) {
    if (!prepare(ladder, rung, in_bands)) continue;
    const Itinerary found = solve(ladder, rung);
    failures = found.runs.count && found.cost <= ladder->plain.cost * slowest ? 0 : failures + 1;
    if (failures || !has_repeats(&found) ||
        (rungs.count && found.peak >= rungs.items[rungs.count - 1].itinerary.peak))
      continue;
    while (rungs.count && rungs.items[rungs.count - 1].itinerary.cost >= found.cost) rungs.count--;
    PUSH(ladder->cx, &rungs, (Rung){number_of(rung, in_bands), found});
  }
  return rungs;
}

static double demerit_of(const Rung *rung) {
  return step_demerit(rung->itinerary.peak, rung->itinerary.cost);
}

// -1 if none is quick enough.
static int best_nearly_free(const Ladder *ladder, Rungs rungs) {
  int best = -1;
  for (int i = 0; i < rungs.count; i++)
    if (rungs.items[i].itinerary.cost <= ladder->plain.cost * SLOWEST_DEFAULT_STEP &&
        (best < 0 || demerit_of(&rungs.items[i]) < demerit_of(&rungs.items[best])))
      best = i;
  return best;
}

static void add_variant(const Ladder *ladder, const Rung *rung, Variants *out) {
  PUSH(ladder->cx, out,
       (Variant){rung->number, step_with_repeats(&ladder->step, &rung->itinerary)});
}

Variants step_variants_nearly_free(Graph *graph, const Target *target, bool tiles) {
  Ladder ladder = ladder_new(graph, target);
  Variants variants = {0};
  for (int in_bands = 0; in_bands <= tiles; in_bands++) {
    const Rungs rungs = climb_down(&ladder, in_bands, SLOWEST_DEFAULT_STEP);
    const int best = best_nearly_free(&ladder, rungs);
    if (best >= 0) add_variant(&ladder, &rungs.items[best], &variants);
  }
  return variants;
}

static bool is_near(const Ladder *ladder, const Itinerary *built, const Itinerary *later) {
  return later->cost <= built->cost * pow(BUILT_SLOWDOWN, ladder->stride) &&
         (double)built->peak <= (double)later->peak * pow(BUILT_SHRINKAGE, ladder->stride);
}

Variants step_variants(Graph *graph, const Target *target, bool tiles) {
  Ladder ladder = ladder_new(graph, target);
  Variants variants = {0};
  for (int in_bands = 0; in_bands <= tiles; in_bands++) {
    const Rungs rungs = climb_down(&ladder, in_bands, SLOWEST_RUNG);
    const int first = best_nearly_free(&ladder, rungs);
    const Itinerary *built = &ladder.plain;
    for (int i = (int)max_i64(first, 0); i < rungs.count; i++) {
      if (i != first && i + 1 < rungs.count &&
          is_near(&ladder, built, &rungs.items[i + 1].itinerary))
        continue;
      add_variant(&ladder, &rungs.items[i], &variants);
      built = &rungs.items[i].itinerary;
    }
  }
  return variants;
}

Graph *step_variant_rebuild(Graph *graph, const Target *target, int number) {
  if (number < VARIANT_FIRST_RUNG || number >= number_of(RUNG_COUNT, false)) return NULL;
  const int rung = (number - VARIANT_FIRST_RUNG) / 2;
  Ladder ladder = ladder_new(graph, target);
  if (!prepare(&ladder, rung, number == number_of(rung, true))) return NULL;
  const Itinerary found = solve(&ladder, rung);
  return has_repeats(&found) ? step_with_repeats(&ladder.step, &found) : NULL;
}
