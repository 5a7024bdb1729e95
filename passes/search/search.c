// A tiling's estimated peak is close but not exact, so a choice rests on real plans, each made and
// then thrown away. Candidates are tried fastest first, and the order depends on nothing but the
// graph, so a size that one search offers is found again by the next.
#include "passes/search/search.h"

#include <stdlib.h>

enum {
  SMALL_ARENA = 256 << 10, // below this, tiling is not worth its code unless it is asked for
  MOST_NODES_UNASKED = 5000,
};
static const double NO_SLOWER = 1.01, SLOWEST_FOR_SMALLEST = 3;

static const Plan *plan_below(const Search *s, const Tiling *tiling, int64_t bound) {
  return plan_strategy(&(Strategy){*tiling}, s->target, s->options, bound, true);
}

// The arena's size if that is below `bound`, or else `bound`.
static int64_t arena_below(const Search *s, const Tiling *tiling, int64_t bound) {
  const PoolMark mark = pool_mark(s->cx);
  const Plan *plan = plan_below(s, tiling, bound);
  const int64_t bytes = plan ? min_i64(plan->arena_bytes, bound) : bound;
  pool_rewind(s->cx, mark);
  return bytes;
}

static int compare_times(const void *left, const void *right) {
  const Tiling *a = *(const Tiling *const *)left, *b = *(const Tiling *const *)right;
  if (a->estimated_ns != b->estimated_ns) return a->estimated_ns < b->estimated_ns ? -1 : 1;
  return (a > b) - (a < b); // within one array, so this is their order in it
}

Tilings search_rank(Context *cx, Tilings all) {
  const Tiling **sorted = NEW_ARRAY(cx, const Tiling *, all.count);
  for (int i = 0; i < all.count; i++) sorted[i] = &all.items[i];
  qsort(sorted, (size_t)all.count, sizeof(const Tiling *), compare_times);
  Tilings kept = {0};
  for (int i = 0; i < all.count; i++)
    if (i == 0 || sorted[i]->estimated_peak < kept.items[kept.count - 1].estimated_peak)
      PUSH(cx, &kept, *sorted[i]);
  return kept;
}

// The smallest of the last few that are fast enough, or else `fallback`.
static Tiling smallest_within(const Search *s, Tilings tilings, double ns, int tries,
                              Tiling fallback) {
  int64_t smallest = arena_below(s, &fallback, INT64_MAX);
  int end = 0;
  while (end < tilings.count && tilings.items[end].estimated_ns <= ns) end++;
  for (int i = (int)max_i64(0, end - tries); i < end; i++) {
    const int64_t bytes = arena_below(s, &tilings.items[i], smallest);
    if (bytes < smallest) smallest = bytes, fallback = tilings.items[i];
  }
  return fallback;
}

static Tiling default_tiling(const Search *s, Graph *graph) {
  const Tiling untiled = tiling_none(graph, s->target);
  // The quickest algorithms want whole images.
  if (!s->target->speeds.tiles_unasked || s->options->extra_workspace == WORKSPACE_FAST ||
      !context_enabled(s->cx, "tile") || untiled.estimated_peak < SMALL_ARENA ||
      graph_nodes(graph).count > MOST_NODES_UNASKED)
    return untiled;
  return smallest_within(s, tilings_list(graph, s->target, false), untiled.estimated_ns * NO_SLOWER,
                         2, untiled);
}

Tilings search_candidates(const Search *s, Graph *graph) {
  Tilings tilings = {0};
  PUSH(s->cx, &tilings, default_tiling(s, graph));
  if (!context_enabled(s->cx, "tile")) return tilings;
  const Tilings all = search_rank(s->cx, tilings_list(graph, s->target, true));
  for (int i = 0; i < all.count; i++)
    if (all.items[i].estimated_peak < tilings.items[0].estimated_peak)
      PUSH(s->cx, &tilings, all.items[i]);
  return tilings;
}

static int compare_sizes(const void *left, const void *right) {
  const Buffer *a = *(Buffer *const *)left, *b = *(Buffer *const *)right;
  return a->size != b->size ? (a->size < b->size) - (a->size > b->size) : a->id - b->id;
}

void search_refuse(const Search *s, const Plan *smallest, const char *flag, int64_t asked,
                   int64_t works) {
  enum { MOST_NAMED = 4 };
  Context *cx = s->cx;
  VECTOR(Buffer *) live = {0};
  for (int i = 0; i < smallest->buffers.count; i++) {
    Buffer *b = smallest->buffers.items[i];
    if (b->space == SPACE_ARENA && b->kind != BUFFER_SPARE && b->first <= smallest->peak_step &&
        smallest->peak_step <= b->last)
      PUSH(cx, &live, b);
  }
  if (live.count) qsort(live.items, (size_t)live.count, sizeof(Buffer *), compare_sizes);
  Text names = text_new(cx);
  for (int i = 0; i < live.count && i < MOST_NAMED; i++)
    text_print(&names, "\n  %12lld  %.200s", (long long)live.items[i]->size,
               quote_for_terminal(cx, live.items[i]->name));
  if (live.count > MOST_NAMED)
    text_print(&names, "\n  %12s  and %d more", "", live.count - MOST_NAMED);
  const char *step =
      smallest->steps.count ? step_title(cx, smallest->steps.items[smallest->peak_step]) : "none";
  if (s->options->limits_total)
    text_print(
        &names,
        "\nBeside its arena of %lld bytes it holds %lld of inputs and outputs, %lld of weights, and %lld for the program.",
        (long long)smallest->arena_bytes, (long long)smallest->io_bytes,
        (long long)smallest->resident_bytes, (long long)smallest->reserved_bytes);
  fail_with(
      cx, STATUS_LIMIT_MISSED,
      "no plan was found that fits in %lld bytes. The smallest has its peak at step %d (%.200s), where these bytes are alive:%s\nThe smallest limit that works is %s %lld",
      (long long)asked, smallest->peak_step, quote_for_terminal(cx, step), text_string(&names),
      flag, (long long)works);
}

static Tiling search_within_arena(const Search *s, Graph *graph, int64_t limit) {
  enum { TRIES_FOR_SMALLEST = 4 };
  const Tilings tilings = search_candidates(s, graph);
  const int64_t bound = limit + (limit < INT64_MAX);
  for (int i = 0; limit != ARENA_SMALLEST && i < tilings.count; i++) {
    const bool hopeless = tilings.items[i].estimated_peak / 2 > limit;
    if (!hopeless && arena_below(s, &tilings.items[i], bound) < bound) return tilings.items[i];
  }
  const Tiling *usual = &tilings.items[0];
  const Tiling smallest = smallest_within(s, tilings, usual->estimated_ns * SLOWEST_FOR_SMALLEST,
                                          TRIES_FOR_SMALLEST, *usual);
  if (limit == ARENA_SMALLEST) return smallest;
  const Tiling last_resort = smallest_within(
      s, tilings, tilings.items[tilings.count - 1].estimated_ns, TRIES_FOR_SMALLEST, smallest);
  const Plan *plan = plan_below(s, &last_resort, INT64_MAX);
  if (plan->arena_bytes > limit) search_refuse(s, plan, "--max-arena", limit, plan->arena_bytes);
  return last_resort;
}

Strategy search_strategy(Graph *graph, const Target *target, const PipelineOptions *options) {
  const Search s = {graph->cx, target, options};
  if (options->limits_total) return search_within_budget(&s, graph);
  return (Strategy){options->limits_arena ? search_within_arena(&s, graph, options->max_arena)
                                          : default_tiling(&s, graph)};
}

Tradeoffs search_tradeoffs(Graph *graph, const Target *target, const PipelineOptions *options) {
  const Search s = {graph->cx, target, options};
  const Tilings tilings = search_candidates(&s, graph);
  Tradeoffs tradeoffs = {0};
  int64_t smallest = INT64_MAX;
  for (int i = 0; i < tilings.count; i++) {
    const Tiling *tiling = &tilings.items[i];
    const int64_t bytes = arena_below(&s, tiling, smallest);
    if (bytes < smallest)
      PUSH(s.cx, &tradeoffs,
           (Tradeoff){bytes, tiling->estimated_ns, tiling->cuts.count, tiling->recomputes, i == 0});
    smallest = bytes;
  }
  return tradeoffs;
}
