// --budget: the arena, the io, the resident weights and the program's own share under one limit.
//
// Tiling frees room for weights but may read them more often, so each of a few tilings is planned
// with streaming, and the fastest that fits wins.
#include "passes/search/search.h"

enum {
  LARGEST_WINDOW = 2 << 20, // a larger one has left the cache by the time it is read
  SMALLEST_WINDOW = 64 << 10,
  MOST_PARTS = 1024, // of all the weights together, which bounds the code
  MOST_TILINGS = 6,
  RETRIES = 4,
};

typedef struct {
  int64_t total, arena, fixed, weights; // `fixed` is the io and what is reserved
  double ns;
} Outcome;

static int64_t total_bytes(const Plan *plan) {
  return plan->arena_bytes + plan->io_bytes + plan->resident_bytes + plan->reserved_bytes;
}

static Outcome try_strategy(const Search *s, const Strategy *strategy) {
  const PoolMark mark = pool_mark(s->cx);
  const Plan *plan = plan_strategy(strategy, s->target, s->options, INT64_MAX, true);
  const Outcome outcome = {total_bytes(plan), plan->arena_bytes,
                           plan->io_bytes + plan->reserved_bytes, plan->weight_bytes,
                           plan->estimated_ns};
  pool_rewind(s->cx, mark);
  return outcome;
}

static bool fits(const Search *s, Outcome outcome) {
  const PipelineOptions *o = s->options;
  return (!o->limits_total || outcome.total <= o->budget) &&
         (!o->limits_arena || o->max_arena == ARENA_SMALLEST || outcome.arena <= o->max_arena);
}

bool search_plan_fits(const Search *s, const Plan *plan) {
  return fits(s, (Outcome){total_bytes(plan), plan->arena_bytes});
}

static int64_t least_window(int64_t weights) {
  return max_i64(SMALLEST_WINDOW, weights / MOST_PARTS);
}

// Packing and the load steps take room that is known only afterwards, so a miss is tried again with
// that much less.
static Outcome stream_within(const Search *s, Strategy *strategy, Outcome unstreamed) {
  Outcome outcome = unstreamed;
  strategy->room = s->options->budget - unstreamed.fixed;
  for (int i = 0; i < RETRIES && strategy->room > unstreamed.arena; i++) {
    const int64_t half = (strategy->room - unstreamed.arena) / 2;
    strategy->window = max_i64(least_window(unstreamed.weights),
                               min_i64(half - half / 8, LARGEST_WINDOW) >> i / 2);
    outcome = try_strategy(s, strategy);
    if (fits(s, outcome)) break;
    strategy->room -=
        max_i64(outcome.total - s->options->budget, 0) + (s->target->alignment << 4 * i);
  }
  return outcome;
}

bool search_stream(const Search *s, Strategy *strategy) {
  const Outcome unstreamed = try_strategy(s, strategy);
  return fits(s, unstreamed) || fits(s, stream_within(s, strategy, unstreamed));
}

// Nothing resident, nothing read ahead, and the tiling that leaves least.
static Strategy leanest(const Search *s, Tilings tilings, int stride, int64_t weights) {
  Strategy best = {tilings.items[0]};
  int64_t least = try_strategy(s, &best).total;
  for (int i = tilings.count - 1; i >= 0; i -= stride) {
    const Strategy strategy = {tilings.items[i], least_window(weights)};
    const int64_t total = try_strategy(s, &strategy).total;
    if (total < least) least = total, best = strategy;
  }
  return best;
}

Strategy search_within_budget(const Search *s, Graph *graph) {
  Tilings tilings = {0};
  PUSH(s->cx, &tilings, tiling_none(graph, s->target));
  const Tilings smaller = search_candidates(s, graph);
  Strategy best = {smaller.items[0]};
  Outcome best_outcome = try_strategy(s, &best);
  if (fits(s, best_outcome)) return best;

  for (int i = smaller.items[0].cuts.count ? 0 : 1; i < smaller.count; i++)
    PUSH(s->cx, &tilings, smaller.items[i]);
  const int stride = (int)ceil_div(tilings.count, MOST_TILINGS);
  for (int i = 0; i < tilings.count; i += fits(s, best_outcome) ? stride : 1) {
    if (fits(s, best_outcome) && tilings.items[i].estimated_ns >= best_outcome.ns) break;
    if (tilings.items[i].estimated_peak / 2 > s->options->budget) continue;
    Strategy strategy = {tilings.items[i]};
    Outcome outcome = try_strategy(s, &strategy);
    if (!fits(s, outcome)) outcome = stream_within(s, &strategy, outcome);
    if (fits(s, outcome) && (!fits(s, best_outcome) || outcome.ns < best_outcome.ns))
      best = strategy, best_outcome = outcome;
  }
  if (fits(s, best_outcome)) return best;

  best = leanest(s, tilings, stride, best_outcome.weights);
  const Plan *plan = plan_strategy(&best, s->target, s->options, INT64_MAX, true);
  if (total_bytes(plan) > s->options->budget)
    search_refuse(s, plan, "--budget", s->options->budget, total_bytes(plan));
  if (!fits(s, (Outcome){.arena = plan->arena_bytes}))
    search_refuse(s, plan, "--max-arena", s->options->max_arena, plan->arena_bytes);
  return best;
}
