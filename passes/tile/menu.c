// Prices the chains that end at one task: along each of its axes, at each tile size and length.
//
// Of the longer lengths, just the best in each range is priced. A training step has more tasks and
// longer chains, up to the whole step, so it is priced at fewer sizes and axes besides.
#include "passes/tile/menu.h"

#include <stdlib.h>

enum {
  LONGEST_IN_TRAINING = 1500,
  LONGEST_CHAIN = 200, // outside training
  SHORTEST_LIMIT = 12,
  PRICING_BUDGET = 1 << 16, // tasks times the longest chain; a huge graph gets shorter chains
  ALWAYS_PRICED = 10,       // members
};

typedef struct {
  Chain *chain;
  int most_unrolled, longest;
  bool cuts_weights, cuts_sums;
  Options *options;
} Menu;

static bool grow_within(const Menu *menu) {
  // A longer one has no fewer.
  return menu->chain->members < menu->longest && chain_grow(menu->chain) &&
         chain_unrolled_trips(menu->chain) <= menu->most_unrolled &&
         (menu->cuts_weights || !menu->chain->cuts_weights) &&
         (menu->cuts_sums || !menu->chain->sums);
}

static void price(const Menu *menu) {
  const Chain *chain = menu->chain;
  const Estimate tiled = chain_estimate(chain);
  if (tiled.peak < chain->untiled.peak)
    PUSH(chain->sequence->graph->cx, menu->options, (Option){chain->cut, tiled.peak, tiled.ns});
}

// Each range of lengths is a quarter longer than the last, and its best has the fewest bytes in
// wholes. A first growth finds those, and a second prices them.
static void price_best_lengths(const Menu *menu, Cut cut) {
  enum { MOST_RANGES = 32 };
  Chain *chain = menu->chain;
  int best[MOST_RANGES], ranges = 0, range_end = ALWAYS_PRICED, longest = 0;
  int64_t fewest = 0;
  chain_restart(chain, cut);
  while (grow_within(menu)) {
    longest = chain->members;
    const int64_t wholes = chain_task(chain, chain->cut.first)->live_before + chain->added_bytes;
    if (longest <= ALWAYS_PRICED) {
      price(menu);
    } else if (longest > range_end) {
      range_end += range_end / 4 + 1;
      best[ranges++] = longest, fewest = wholes;
    } else if (wholes <= fewest) {
      best[ranges - 1] = longest, fewest = wholes;
    }
  }
  if (ranges && best[ranges - 1] != longest) best[ranges++] = longest;
  chain_restart(chain, cut);
  for (int i = 0; i < ranges; i++) {
    while (chain->members < best[i]) chain_grow(chain);
    price(menu);
  }
}

// Tile sizes fall by about a third each time, in even numbers that can be halved again.
static int64_t next_rows(int64_t extent, int64_t rows) {
  const int64_t trips = ceil_div(extent, rows),
                even = ceil_div(extent, trips + max_i64(1, trips / 2));
  const int64_t step = even > 8 ? 4 : even > 4 ? 2 : 1, next = round_up(even, step);
  return next < rows ? next : (rows - 1) / step * step;
}

// At most half as many: whole vectors where there are enough, and if it can be with no remainder,
// which would be one more copy of the chain.
static int64_t next_rows_in_training(int64_t extent, int64_t rows) {
  enum { MOST_TRIED = 64 };
  const int64_t step = rows >= 2 * WIDEST_VECTOR ? WIDEST_VECTOR : 1, most = rows / 2 / step * step;
  for (int64_t next = most; next * 4 > rows && most - next < MOST_TRIED * step; next -= step)
    if (extent % next == 0) return next;
  return most;
}

static void price_each_size(const Menu *menu, int last, int axis, int64_t unit) {
  const bool trains = menu->chain->sequence->trains;
  const int64_t extent = ceil_div(chain_task(menu->chain, last)->rows[axis], unit);
  for (int64_t rows = extent; rows > 1;) {
    rows = (trains ? next_rows_in_training : next_rows)(extent, rows);
    price_best_lengths(menu, (Cut){.last = last, .axis = axis, .rows = rows * unit});
  }
}

// Columns come in whole vectors or not at all.
static void price_along(const Menu *menu, int last, int axis) {
  const Task *task = chain_task(menu->chain, last);
  const int64_t grain = menu->chain->sequence->trains ? 1 : task->grains[axis];
  const int64_t finest =
      grain > 1 && menu->cuts_weights && has_axis(task->column_axes, axis) ? WIDEST_VECTOR : 1;
  price_each_size(menu, last, axis, finest);
  if (task->units[axis] != 1) price_each_size(menu, last, axis, extent_largest(task->units[axis]));
  if (grain != finest) price_each_size(menu, last, axis, grain);
}

// Most of a training step's tasks work on a few numbers for each channel.
static bool is_dwarfed(const Sequence *s, int index) {
  enum { NEIGHBOURS = 12, RATIO = 32 };
  for (int other = (int)max_i64(index - NEIGHBOURS, 0); other < index; other++)
    if (s->tasks.items[other].work.moved_bytes > RATIO * s->tasks.items[index].work.moved_bytes)
      return true;
  return false;
}

// By their tasks and then their peaks. Among equals the outer axis comes first.
static int compare_options(const void *left, const void *right) {
  const Option *a = left, *b = right;
  if (a->cut.first != b->cut.first) return a->cut.first - b->cut.first;
  if (a->peak != b->peak) return a->peak < b->peak ? -1 : 1;
  if (a->ns != b->ns) return a->ns < b->ns ? -1 : 1;
  if (a->cut.axis != b->cut.axis) return a->cut.axis - b->cut.axis;
  return (a->cut.rows < b->cut.rows) - (a->cut.rows > b->cut.rows);
}

static void drop_dominated(Options *options, int first_new) {
  Option *all = options->items + first_new;
  const int count = options->count - first_new;
  if (count == 0) return;
  qsort(all, (size_t)count, sizeof *all, compare_options);
  int kept = 1;
  for (int i = 1; i < count; i++)
    if (all[i].cut.first != all[kept - 1].cut.first || all[i].ns < all[kept - 1].ns)
      all[kept++] = all[i];
  options->count = first_new + kept;
}

// An image's columns seldom offer what its rows do not, unless there are more of them.
static bool is_second_to_rows(const Task *task, int axis) {
  return axis > 2 && !axis_is_summed(axis) && !has_axis(task->column_axes, axis) &&
         task->links[axis - 1] && task->rows[axis] <= task->rows[axis - 1] &&
         node_descriptor(task->node)->slides_window;
}

static int longest_chain(const Sequence *s) {
  if (s->trains) return LONGEST_IN_TRAINING;
  return (int)max_i64(min_i64(LONGEST_CHAIN, PRICING_BUDGET / s->tasks.count), SHORTEST_LIMIT);
}

void add_chains_ending_at(Chain *chain, int last, Reachable chains, Options *out) {
  enum { OUTER_AXES = 3 }; // in training: the rest offer nothing more, as an image's columns do not
  const Sequence *s = chain->sequence;
  const Task *task = chain_task(chain, last);
  if (task->last_reader == last || (s->trains && is_dwarfed(s, last))) return;
  // A language model mostly runs on one token, for which cut weights only make more steps.
  const Menu menu = {chain,
                     chains == USUAL_CHAINS ? MOST_UNROLLED_USUALLY : MOST_UNROLLED_AT_ALL,
                     longest_chain(s),
                     chains == ALL_CHAINS || (chains == USUAL_CHAINS && !graph_grows(s->graph)),
                     chains != PLAIN_CHAINS || !dtype_is_float(node_output(task->node, 0)->type) ||
                         task->combine != OP_ADD,
                     out};
  const int first_new = out->count;
  for (int axis = 0, tried = 0; axis < CUT_AXES; axis++) {
    if (axis == FIRST_SUMMED_AXIS) tried = 0;
    if (task->links[axis] && (s->trains ? ++tried <= OUTER_AXES
                                        : chains == PLAIN_CHAINS || !is_second_to_rows(task, axis)))
      price_along(&menu, last, axis);
  }
  drop_dominated(out, first_new);
}
