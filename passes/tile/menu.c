// Prices the chains that end at each task, along each of its axes, at each tile size and length.
//
// A training step has more tasks and longer chains, up to the whole step, so it is priced at fewer
// of each: sizes that halve, and of the longer lengths just the best in each range.
#include "passes/tile/menu.h"

#include "passes/tile/cost.h"

enum {
  LONGEST_CHAIN = 64,       // outside training
  PRICING_BUDGET = 1 << 17, // tasks times the longest chain; a huge graph gets shorter chains
  ALWAYS_PRICED = 10,       // members of a training step's chain
  LONGEST_IN_TRAINING = 1500,
};

static bool grow_within(const Menu *menu, Chain *chain, int64_t longest) {
  const int most_unrolled = menu->thorough ? MOST_UNROLLED_AT_ALL : MOST_UNROLLED_USUALLY;
  // A longer one has no fewer.
  return chain->members < longest && chain_grow(chain) &&
         chain_unrolled_trips(chain) <= most_unrolled;
}

static void price(Menu *menu, const Chain *chain) {
  const Estimate tiled = chain_estimate(chain);
  if (tiled.peak < chain->untiled.peak)
    PUSH(menu->sequence.graph->cx, &menu->options, (Option){chain->cut, tiled.peak, tiled.ns});
}

// Grows an empty chain backwards, and prices it at every length on the way.
static void price_each_length(Menu *menu, Chain *chain) {
  const int64_t longest = min_i64(LONGEST_CHAIN, 2 + PRICING_BUDGET / menu->sequence.tasks.count);
  while (grow_within(menu, chain, longest)) price(menu, chain);
}

// Each range of lengths is a quarter longer than the last, and its best has the fewest bytes in
// wholes. A first growth finds those, and a second prices them.
static void price_best_lengths(Menu *menu, Chain *chain) {
  enum { MOST_RANGES = 32 };
  const Cut cut = chain->cut;
  int best[MOST_RANGES], ranges = 0, range_end = ALWAYS_PRICED, longest = 0;
  int64_t fewest = 0;
  while (grow_within(menu, chain, LONGEST_IN_TRAINING)) {
    longest = chain->members;
    const int64_t wholes = chain_task(chain, chain->cut.first)->live_before + chain->added_bytes;
    if (longest <= ALWAYS_PRICED) {
      price(menu, chain);
    } else if (longest > range_end) {
      range_end += range_end / 4 + 1;
      best[ranges++] = longest, fewest = wholes;
    } else if (wholes <= fewest) {
      best[ranges - 1] = longest, fewest = wholes;
    }
  }
  if (ranges && best[ranges - 1] != longest) best[ranges++] = longest;
  chain_restart(chain, cut.last, cut.axis, cut.rows);
  for (int i = 0; i < ranges; i++) {
    while (chain->members < best[i]) chain_grow(chain);
    price(menu, chain);
  }
}

// Tile sizes fall by about a third each time, and small ones are even, so that they can be halved.
static int64_t next_rows(int64_t extent, int64_t rows) {
  const int64_t trips = ceil_div(extent, rows),
                even = ceil_div(extent, trips + max_i64(1, trips / 2));
  return min_i64(rows - 1, even > 4 ? round_up(even, 2) : even);
}

// At most half as many: whole vectors where there are enough, and if it can be with no remainder,
// which would be one more copy of the chain.
static int64_t next_rows_in_training(int64_t extent, int64_t rows) {
  enum { LANES = 16, MOST_TRIED = 64 };
  const int64_t step = rows >= 2 * LANES ? LANES : 1, most = rows / 2 / step * step;
  for (int64_t next = most; next * 4 > rows && most - next < MOST_TRIED * step; next -= step)
    if (extent % next == 0) return next;
  return most;
}

static void price_each_size(Menu *menu, Chain *chain, int last, int axis, int64_t unit) {
  const bool trains = menu->sequence.trains;
  const int64_t extent = chain_task(chain, last)->rows[axis] / unit;
  for (int64_t rows = extent; rows > 1;) {
    rows = (trains ? next_rows_in_training : next_rows)(extent, rows);
    chain_restart(chain, last, axis, rows * unit);
    (trains ? price_best_lengths : price_each_length)(menu, chain);
  }
}

// Most of a training step's tasks work on a few numbers for each channel.
static bool is_dwarfed(const Sequence *s, int index) {
  enum { NEIGHBOURS = 12, RATIO = 32 };
  for (int other = (int)max_i64(index - NEIGHBOURS, 0); other < index; other++)
    if (s->tasks.items[other].work.moved_bytes > RATIO * s->tasks.items[index].work.moved_bytes)
      return true;
  return false;
}

static void price_chains_ending_at(Menu *menu, Chain *chain, int last) {
  enum { OUTER_AXES = 3 }; // in training: the rest offer nothing more, as an image's columns do not
  const Sequence *s = &menu->sequence;
  const Task *task = &s->tasks.items[last];
  if (task->last_reader == last || (s->trains && is_dwarfed(s, last))) return;
  for (int axis = 0, tried = 0; axis < CUT_AXES; axis++) {
    if (axis == FIRST_SUMMED_AXIS) tried = 0;
    if (!task->links[axis] || (s->trains && ++tried > OUTER_AXES)) continue;
    price_each_size(menu, chain, last, axis, 1);
    if (task->units[axis] != 1)
      price_each_size(menu, chain, last, axis, extent_largest(task->units[axis]));
  }
}

Menu menu_new(Graph *graph, const Target *target, bool thorough) {
  Menu menu = {sequence_new(graph, target), .thorough = thorough};
  const Sequence *s = &menu.sequence;
  Chain chain = chain_new(s);
  for (int last = 0; last < s->tasks.count; last++) {
    const Task *task = &s->tasks.items[last];
    PUSH(graph->cx, &menu.options, (Option){{last, last}, task->peak, whole_task_ns(s, task)});
    price_chains_ending_at(&menu, &chain, last);
  }
  return menu;
}
