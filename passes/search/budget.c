// Tiling frees room for weights but may read them more often, so several tilings are planned with
// streaming, and the fastest that fits wins:
//
//   find_fastest        for each tiling, fastest first, until no later one can win:
//     budget_stream       if it does not fit whole, up to five times:
//                           room    = the budget less the io and what is reserved
//                           staging = nearly half of what the peak leaves of the room
//                           plan; on a miss, take the excess off the room
//
// That search can be lucky under one budget and not under a larger one. So whether a budget works
// is decided apart, by a list of witnesses: real plans, in an order that no budget has a say in.
//
//   add_witnesses       the default tiling in large pieces, which is quick and fits most budgets
//                       that tiling whole and lean; then each other, smallest first
//                       the plainest tiling, if it has a smaller arena than any of those
//                       the two that left least, in larger pieces and reading ahead
//
// A budget works if a witness fits it, and the list grows only until one does. A witness that
// cannot be the smallest is packed only if a question turns on it. Witnesses are also the answer
// where the search finds none.
#include "passes/search/budget.h"

#include "passes/search/arena.h"
#include "passes/stream/stream.h"

enum {
  MOST_TILINGS = 6, // that are tried once one fits
  STREAMING_TRIES = 5,
  // A graph of more nodes than this for each of its tilings has only some among its witnesses.
  WITNESS_NODES = 16000,
  FEWEST_WITNESSES = 3,
  REFINED_TILINGS = 2,
};

struct BudgetSearch {
  Search s;
  Graph *graph;
  int64_t arena_limit;
  Tilings tilings;   // none, and then the candidates
  Trial *unstreamed; // by tiling; all zeros until it is planned
  int64_t ports;     // the bytes that every plan has for its io and its states
  int usual;         // the position of the default tiling

  VECTOR(Trial) witnesses;
  int64_t smallest; // of their totals
  bool has_usual;   // whether the default tiling is among them, whole and lean
  int next_tiling;  // to become a witness; it counts down
  int tiling_stride;
  bool has_frugal;
  VECTOR(Trial) lean; // the witnesses that are candidates for refining
  int refined;
};

// Streaming one tiling

// Every second try halves it.
static int64_t staging_for(int64_t free_room, int tries) {
  return max_i64(SMALLEST_WINDOW, window_for(free_room) >> (tries / 2));
}

// Gaps in the arena and the load steps take room that is known only afterwards. A try that misses
// gives up its excess, and a margin that grows sixteenfold each time.
static int64_t room_to_give_up(const Search *s, int64_t excess, int tries) {
  return max_i64(excess, 0) + (s->target->alignment << (4 * min_i64(tries, 3)));
}

static int64_t just_over(int64_t limit) { return limit + (limit < INT64_MAX); }

Trial budget_stream(const Search *s, const Trial *unstreamed, Limits limits) {
  Trial trial = *unstreamed;
  int64_t room = limits.total - unstreamed->fixed;
  for (int tries = 0;
       tries < STREAMING_TRIES && !trial_fits(&trial, limits) && room > unstreamed->arena;
       tries++) {
    const int64_t staging = staging_for(room - unstreamed->arena, tries);
    trial = strategy_try_below(s, (Strategy){unstreamed->strategy.tiling, staging, room},
                               (Limits){just_over(limits.total), INT64_MAX});
    room -= room_to_give_up(s, trial.total - limits.total, tries);
  }
  return trial;
}

// The fastest plan

static Trial try_below(const BudgetSearch *search, Strategy strategy, int64_t total) {
  return strategy_try_below(&search->s, strategy, (Limits){total, INT64_MAX});
}

// It is packed if its total may be below `bound`.
static const Trial *unstreamed(BudgetSearch *search, int tiling, int64_t bound) {
  Trial *trial = &search->unstreamed[tiling];
  if (!trial->is_packed && trial->total < bound)
    *trial = try_below(search, (Strategy){search->tilings.items[tiling]}, bound);
  return trial;
}

// Known without planning it.
static int64_t least_total(const BudgetSearch *search, int tiling) {
  return tiling_least_arena(&search->tilings.items[tiling]) + search->ports +
         search->s.options->reserved_bytes;
}

// Not a proof, but a plan is seldom much smaller than its estimate, or much shorter than the usual.
static bool is_unlikely_to_fit(const BudgetSearch *search, int tiling, int64_t budget) {
  const int64_t peak = search->tilings.items[tiling].estimated_peak;
  const int64_t least_fixed = search->ports + search->s.options->reserved_bytes;
  return peak - peak / 8 + (least_fixed + search->unstreamed[search->usual].fixed) / 2 > budget;
}

// What the budget cannot hold is loaded at least once. With extra workspace, streaming may change
// the kernels and so the weights' size.
static double least_ns(const Search *s, const Trial *unstreamed, int64_t budget) {
  const int64_t loaded = s->options->extra_workspace ? 0 : unstreamed->product_weights - budget;
  return unstreamed->ns + least_loading_ns(s->target, (double)max_i64(loaded, 0));
}

static bool find_fastest(BudgetSearch *search, Limits limits, Trial *out) {
  const int stride = (int)ceil_div(search->tilings.count, MOST_TILINGS);
  bool is_found = false;
  for (int i = 0; i < search->tilings.count; i += is_found ? stride : 1) {
    const Tiling *tiling = &search->tilings.items[i];
    if (is_found && tiling->estimated_ns >= out->ns) break; // and streaming only adds to it
    if (is_unlikely_to_fit(search, i, limits.total)) continue;
    const Trial *whole = unstreamed(search, i, just_over(limits.total));
    if (is_found && least_ns(&search->s, whole, limits.total) >= out->ns) continue;
    const Trial trial = budget_stream(&search->s, whole, limits);
    if (!trial_fits(&trial, limits) || (is_found && trial.ns >= out->ns)) continue;
    *out = trial;
    is_found = true;
  }
  return is_found;
}

// A program's share is measured, and differs from one system to the next. So a little of the budget
// is kept against that, unless it would buy much speed.
static bool find_with_slack(BudgetSearch *search, Limits limits, Trial *out) {
  enum { MOST_SLACK = 512 << 10 };
  static const double MUCH_SLOWER = 1.15;
  const Trial usual = budget_default(search);
  const int64_t slack = min_i64((limits.total - usual.fixed) / 12, MOST_SLACK);
  if (!search->s.options->is_program || slack <= 0 ||
      !find_fastest(search, (Limits){limits.total - slack, limits.arena}, out))
    return find_fastest(search, limits, out);
  Trial tight;
  if (out->ns > MUCH_SLOWER * usual.ns && find_fastest(search, limits, &tight) &&
      out->ns > MUCH_SLOWER * tight.ns)
    *out = tight;
  return true;
}

// Witnesses

static void keep_witness(BudgetSearch *search, Trial trial) {
  search->smallest = min_i64(search->smallest, trial.total);
  PUSH(search->s.cx, &search->witnesses, trial);
}

static Trial try_witness(BudgetSearch *search, Strategy strategy) {
  const Trial trial = try_below(search, strategy, search->smallest);
  keep_witness(search, trial);
  return trial;
}

// Whether a plan that takes at least `bytes` is of no use as a witness. Under a limit on the arena,
// one that is not the smallest in all may still be the only one that fits.
static bool is_outdone(const BudgetSearch *search, int64_t bytes) {
  return search->arena_limit == INT64_MAX && bytes >= search->smallest;
}

// The tiling whole, and lean: in the smallest pieces, with nothing resident and nothing read ahead.
static void add_whole_and_lean(BudgetSearch *search, const Trial *whole) {
  keep_witness(search, *whole);
  // Streaming adds to the arena, unless it takes extra workspace away.
  if (!search->s.options->extra_workspace && is_outdone(search, whole->arena + whole->fixed))
    return;
  const Trial lean = try_witness(search, (Strategy){whole->strategy.tiling, SMALLEST_WINDOW});
  PUSH(search->s.cx, &search->lean, lean);
}

static void add_tiling(BudgetSearch *search, int tiling) {
  add_whole_and_lean(search, unstreamed(search, tiling, search->smallest));
}

static void add_frugal_tiling(BudgetSearch *search) {
  const Trial *least = &search->unstreamed[search->usual];
  for (int i = 0; i < search->witnesses.count; i++) {
    const Trial *witness = &search->witnesses.items[i];
    if (!witness->strategy.staging && witness->arena < least->arena) least = witness;
  }
  Trial smallest = *least;
  arena_try_frugal(&search->s, search->graph, &smallest);
  if (smallest.arena < least->arena) add_whole_and_lean(search, &smallest);
}

// Steps count against a budget too. Larger pieces make fewer of them, and so does reading ahead,
// which is free wherever the arena is below its peak.
static void refine(BudgetSearch *search, Trial lean) {
  while (2 * lean.strategy.staging <= LARGEST_WINDOW) {
    const Trial larger =
        try_witness(search, (Strategy){lean.strategy.tiling, 2 * lean.strategy.staging});
    if (larger.total >= lean.total) break;
    lean = larger;
  }
  try_witness(search, (Strategy){lean.strategy.tiling, lean.strategy.staging, lean.arena});
}

static Trial take_leanest(BudgetSearch *search) {
  Trial *lean = search->lean.items;
  int least = 0;
  for (int i = 1; i < search->lean.count; i++)
    if (lean[i].total < lean[least].total) least = i;
  const Trial taken = lean[least];
  lean[least] = lean[--search->lean.count];
  return taken;
}

// Returns false once the list is complete.
static bool add_witnesses(BudgetSearch *search) {
  if (!search->witnesses.count) {
    const Trial usual = budget_default(search);
    try_witness(search, (Strategy){usual.strategy.tiling, LARGEST_WINDOW});
  } else if (!search->has_usual) {
    search->has_usual = true;
    add_tiling(search, search->usual);
  } else if (search->next_tiling >= 0) {
    const int i = search->next_tiling;
    search->next_tiling -= search->tiling_stride;
    if (i != search->usual && !is_outdone(search, least_total(search, i))) add_tiling(search, i);
  } else if (!search->has_frugal) {
    search->has_frugal = true;
    add_frugal_tiling(search);
  } else if (search->refined < REFINED_TILINGS && search->lean.count) {
    search->refined++;
    refine(search, take_leanest(search));
  } else {
    return false;
  }
  return true;
}

static bool witness_fits(const BudgetSearch *search, Trial *witness, Limits limits) {
  if (!witness->is_packed && trial_fits(witness, limits))
    *witness = strategy_try(&search->s, witness->strategy);
  return trial_fits(witness, limits);
}

static bool has_witness(BudgetSearch *search, Limits limits) {
  int seen = 0;
  do {
    for (; seen < search->witnesses.count; seen++)
      if (witness_fits(search, &search->witnesses.items[seen], limits)) return true;
  } while (add_witnesses(search));
  return false;
}

static bool has_less_total(const Trial *a, const Trial *b) { return a->total < b->total; }
static bool has_less_arena(const Trial *a, const Trial *b) { return a->arena < b->arena; }
static bool is_faster(const Trial *a, const Trial *b) { return a->ns < b->ns; }

// Of all that fit `limits`. NULL if none does. Packing never makes a witness better, so only one
// that leads needs it.
static const Trial *best_witness(BudgetSearch *search, Limits limits,
                                 bool (*is_better)(const Trial *, const Trial *)) {
  while (add_witnesses(search)) continue;
  for (;;) {
    Trial *best = NULL;
    for (int i = 0; i < search->witnesses.count; i++) {
      Trial *trial = &search->witnesses.items[i];
      if (trial_fits(trial, limits) && (!best || is_better(trial, best))) best = trial;
    }
    if (!best || best->is_packed) return best;
    *best = strategy_try(&search->s, best->strategy);
  }
}

// Answers

BudgetSearch *budget_open(const Search *s, Graph *graph) {
  Context *cx = s->cx;
  BudgetSearch *search = NEW(cx, BudgetSearch);
  *search = (BudgetSearch){*s, graph, limits_of(s->options).arena, .smallest = INT64_MAX};
  const Tilings candidates = arena_candidates(s, graph);
  if (candidates.items[0].cuts.count) PUSH(cx, &search->tilings, tiling_none(graph, s->target));
  search->usual = search->tilings.count;
  for (int i = 0; i < candidates.count; i++) PUSH(cx, &search->tilings, candidates.items[i]);
  search->next_tiling = search->tilings.count - 1;
  search->unstreamed = NEW_ARRAY(cx, Trial, search->tilings.count);
  search->ports = unstreamed(search, search->usual, INT64_MAX)->ports;
  const int64_t witnesses = max_i64(FEWEST_WITNESSES, WITNESS_NODES / graph_nodes(graph).count);
  search->tiling_stride = (int)ceil_div(search->tilings.count, witnesses);
  return search;
}

Trial budget_default(const BudgetSearch *search) { return search->unstreamed[search->usual]; }

Tradeoffs budget_arena_tradeoffs(const BudgetSearch *search) {
  const Tilings all = search->tilings;
  return arena_tradeoffs(&search->s,
                         (Tilings){all.items + search->usual, all.count - search->usual});
}

int64_t budget_smallest(BudgetSearch *search) {
  const Trial *least =
      best_witness(search, (Limits){INT64_MAX, search->arena_limit}, has_less_total);
  return least ? least->total : INT64_MAX;
}

// A lucky plan below every witness is passed over, so that any plan's total is a budget that works.
bool budget_find(BudgetSearch *search, int64_t budget, Trial *out) {
  const Limits limits = {budget, search->arena_limit};
  *out = budget_default(search);
  if (trial_fits(out, limits)) return true;
  if (!has_witness(search, limits)) return false;
  const bool leaves_room = has_witness(search, (Limits){budget - 1, limits.arena});
  if (!leaves_room || !find_with_slack(search, limits, out) ||
      !has_witness(search, (Limits){out->total, limits.arena}))
    *out = *best_witness(search, limits, is_faster);
  return true;
}

// It names one limit if raising that alone would do.
void budget_refuse(BudgetSearch *search, int64_t budget) {
  const Trial *least =
      best_witness(search, (Limits){INT64_MAX, search->arena_limit}, has_less_total);
  if (!least) least = best_witness(search, (Limits){budget, INT64_MAX}, has_less_arena);
  if (!least) least = best_witness(search, (Limits){INT64_MAX, INT64_MAX}, has_less_arena);
  search_refuse(&search->s, least, (Limits){budget, search->arena_limit});
}
