// No one way of choosing what to drop suits every limit. Under a loose one each block is repeated
// once at most, and only its own cost matters; under a tight one, what is kept must be spread out
// like checkpoints. So each temperament is simulated, and the best result is then pruned.
#include "solvers/repeats/itinerary.h"

static const Temperament temperaments[] = {
    {.owed_before = 1, .owed_after = 1, .minds_distance = true},
    {.owed_before = 0.5, .owed_after = 0, .minds_distance = true},
    {.owed_before = 0.5, .owed_after = 0.5},
    {.owed_before = 0.1, .owed_after = 0},
};

Itinerary repeats_none(Context *cx, const RepeatProblem *problem) {
  Itinerary itinerary = {0};
  for (int task = 0; task < problem->tasks.count; task++) PUSH(cx, &itinerary.runs, (Run){task});
  itinerary_measure(cx, problem, &itinerary);
  return itinerary;
}

// Over the limit, a hundredth of the peak is worth a hundredth of the cost.
static double badness(const Itinerary *itinerary, int64_t limit) {
  return itinerary->cost * (double)max_i64(itinerary->peak, limit);
}

static Itinerary solve_as(Context *cx, const RepeatProblem *problem, int64_t limit,
                          double most_cost, Temperament temperament) {
  Itinerary itinerary = simulate_drops(cx, problem, limit, most_cost, temperament);
  if (!itinerary.runs.count) return itinerary;
  itinerary_measure(cx, problem, &itinerary);
  itinerary_prune(cx, problem, max_i64(limit, itinerary.peak), &itinerary);
  return itinerary;
}

// The winner is solved again, so that the others' memory can be given back.
Itinerary repeats_solve(Context *cx, const RepeatProblem *problem, int64_t limit,
                        double most_cost) {
  const Temperament *best = NULL;
  double least = 0;
  for (int i = 0; i < COUNT_OF(temperaments); i++) {
    const PoolMark mark = pool_mark(cx);
    const Itinerary tried = solve_as(cx, problem, limit, most_cost, temperaments[i]);
    if (tried.runs.count && (!best || badness(&tried, limit) < least))
      best = &temperaments[i], least = badness(&tried, limit);
    pool_rewind(cx, mark);
  }
  return best ? solve_as(cx, problem, limit, most_cost, *best) : (Itinerary){0};
}
