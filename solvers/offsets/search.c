// The exact search. Any packing can be pushed down until each item rests on another, so it is
// enough to fill valleys of the floor: take an item that lies in one, and either place it or bar it
// there.
//
// Four things make it quick. It works on the section with the fewest choices for the most failures.
// It solves apart the stretches of time that no unplaced item joins. A failure names the sections
// it depends on, and decisions elsewhere are undone without trying their other side. And it
// restarts often, each time with another taste in items.
#include "solvers/offsets/partial.h"
#include "solvers/offsets/solvers.h"

enum { FAILURES_PER_RUN = 50 };
// These bound the stack and the memory. A search that needs more gives up.
enum { MOST_ITEMS = 4096, MOST_CELLS = 1 << 26, MOST_CHANGES = 1 << 21, DEDUCTIONS_PER_ITEM = 16 };

// Items in `about` were barred because of what was decided in `because`.
typedef struct {
  Span about, because;
} Deduction;

typedef struct {
  PartialPacking packing;
  int64_t deadline, failures_left;
  int *preference;             // by item
  int edge_bonus, level_bonus; // for meeting a valley's wall, and for ending level with its top
  int *choices;                // by section, as differences
  Deduction *deductions;
  int deduction_count, deduction_capacity;
} Search;

// A level stretch of floor between higher ones, or the ends of the part.
typedef struct {
  Span span;
  int64_t floor, left_wall, right_wall;
} Valley;

typedef struct {
  Valley valley;
  int section;
  int64_t choices, weight;
} Spot;

static bool search_spend(Search *search) {
  PartialPacking *packing = &search->packing;
  bool running = pack_spend(packing->job, packing->work + 40);
  packing->work = 0;
  return running && packing->job->progress.work < search->deadline;
}

// An item with gaps can straddle a wall, so with those only the part's lowest floor is safe to
// fill.
static Valley lowest_floor(const PartialPacking *packing, Span part) {
  Valley valley = {part, PACK_SKY, PACK_SKY, PACK_SKY};
  for (int s = part.first; s < part.end; s++)
    if (packing->load[s]) valley.floor = lesser(valley.floor, packing->floor[s]);
  return valley;
}

// The first valley from section `from` on. Its span is empty if there is none.
static Valley next_valley(const PartialPacking *packing, Span part, int from) {
  if (packing->model->has_gaps && from == part.first) return lowest_floor(packing, part);
  for (int first = from, end; first < part.end; first = end) {
    int64_t floor = packing->floor[first];
    for (end = first + 1; end < part.end && packing->floor[end] == floor;) end++;
    int64_t left = first > part.first ? packing->floor[first - 1] : PACK_SKY;
    int64_t right = end < part.end ? packing->floor[end] : PACK_SKY;
    if (left > floor && right > floor) return (Valley){{first, end}, floor, left, right};
  }
  return (Valley){{part.end, part.end}};
}

// Lets the valley's sections compete for `best`. Returns false if no item can go on its floor.
static bool weigh_valley(Search *search, Valley valley, Spot *best) {
  PartialPacking *packing = &search->packing;
  bool any = false;
  for (int i = pack_partial_items_within(packing, valley.span) - 1; i >= 0; i--) {
    if (packing->level[packing->scratch_list[i]] != 2 * valley.floor) continue;
    const Item *item = &packing->items[packing->scratch_list[i]];
    for (const Piece *piece = item->pieces; piece < item->pieces + item->piece_count; piece++)
      search->choices[piece->first]++, search->choices[piece->end]--;
    any = true;
  }
  for (int s = valley.span.first, choices = 0; s < valley.span.end; s++) {
    choices += search->choices[s];
    search->choices[s] = 0;
    int64_t weight = 1 + packing->failures[s];
    if (choices && choices * best->weight < best->choices * weight)
      *best = (Spot){valley, s, choices, weight};
  }
  search->choices[valley.span.end] = 0;
  packing->work += 3 * (valley.span.end - valley.span.first);
  return any;
}

static int64_t resting_offset(PartialPacking *packing, const Item *item) {
  int64_t top = 0;
  for (const Piece *piece = item->pieces; piece < item->pieces + item->piece_count; piece++)
    for (int s = piece->first; s < piece->end; s++) top = greater(top, packing->top[s]);
  packing->work += item->end - item->first;
  return align_up(top, item->alignment);
}

static void deduce(Search *search, Span about, Span because) {
  search->deductions[search->deduction_count++] = (Deduction){about, span_join(about, because)};
}

// Gives up a valley that no item can rest in, as far up as the next one can. If an item would fit
// in the wasted room, then a lower packing has it there, and that one is visited elsewhere.
static bool flood_valley(Search *search, Valley valley) {
  PartialPacking *packing = &search->packing;
  int64_t surface = lesser(valley.left_wall, valley.right_wall), lowest_top = PACK_SKY;
  for (int i = pack_partial_items_within(packing, valley.span) - 1; i >= 0; i--) {
    const Item *item = &packing->items[packing->scratch_list[i]];
    int64_t level = packing->level[packing->scratch_list[i]];
    if (!level_barred(level))
      surface = lesser(surface, level_offset(level));
    else
      lowest_top = lesser(lowest_top, resting_offset(packing, item) + item->size);
  }
  Span because = valley.span;
  int64_t needed = lesser(surface, lowest_top);
  if (valley.left_wall < PACK_SKY)
    because = span_join(because, pack_partial_explain(packing, valley.span.first - 1, needed));
  if (valley.right_wall < PACK_SKY)
    because = span_join(because, pack_partial_explain(packing, valley.span.end, needed));
  deduce(search, valley.span, because);
  if (lowest_top <= surface) {
    packing->failures[(valley.span.first + valley.span.end) / 2]++;
    packing->conflict = because;
    return false;
  }
  for (int i = pack_partial_items_within(packing, valley.span) - 1; i >= 0; i--)
    if (!pack_partial_lift(packing, packing->scratch_list[i], 2 * surface - 1)) return false;
  return pack_partial_check(packing);
}

// Returns the section to decide on next, or one of -1 in a valley that must be flooded first.
static Spot choose_spot(Search *search, Span part) {
  Spot best = {.choices = 1};
  search->packing.work += 2 * (part.end - part.first);
  for (Valley valley = next_valley(&search->packing, part, part.first);
       valley.span.first < part.end; valley = next_valley(&search->packing, part, valley.span.end))
    if (!weigh_valley(search, valley, &best)) return (Spot){valley, -1};
  return best;
}

// An item that meets the walls, and ends level with them, leaves a floor that is easy to go on
// from.
static int choose_item(Search *search, const Spot *spot) {
  PartialPacking *packing = &search->packing;
  const Valley *valley = &spot->valley;
  int best = -1, best_score = 0;
  for (int at = 0, count = pack_partial_items_at(packing, spot->section); at < count; at++) {
    int i = packing->scratch_list[at], score = search->preference[i];
    const Item *item = &packing->items[i];
    if (packing->level[i] != 2 * valley->floor) continue;
    if (item->pin != NOT_PINNED) return i;
    int64_t top = valley->floor + item->size;
    if (item->first == valley->span.first)
      score += search->edge_bonus + (top == valley->left_wall) * search->level_bonus;
    if (item->end == valley->span.end)
      score += search->edge_bonus + (top == valley->right_wall) * search->level_bonus;
    if (best < 0 || score > best_score) best = i, best_score = score;
  }
  return best;
}

static bool interchangeable(const PartialPacking *packing, int i, int j) {
  const Item *a = &packing->items[i], *b = &packing->items[j];
  return a->first == b->first && a->end == b->end && a->size == b->size &&
         a->alignment == b->alignment && a->pin == b->pin &&
         packing->highest[i] == packing->highest[j] && packing->level[i] == packing->level[j] &&
         (i == j || !packing->model->has_gaps);
}

// What failed for one item would fail for its twins.
static bool bar_item(PartialPacking *packing, int item) {
  int64_t barred = packing->level[item] + 1;
  int section = packing->items[item].first;
  for (int i = packing->first_item[section]; i < packing->first_item[section + 1]; i++)
    if (i != item && interchangeable(packing, i, item) && !pack_partial_lift(packing, i, barred))
      return false;
  return pack_partial_lift(packing, item, barred) && pack_partial_check(packing);
}

static Outcome solve_parts(Search *search, Span span);

static Outcome decide_until_failure(Search *search, Span part) {
  PartialPacking *packing = &search->packing;
  for (;;) {
    if (!search_spend(search) || search->failures_left < 0 || packing->trail_count > MOST_CHANGES ||
        search->deduction_count == search->deduction_capacity)
      return SEARCH_GAVE_UP;
    Spot spot = choose_spot(search, part);
    if (spot.section < 0) {
      if (flood_valley(search, spot.valley)) continue;
      return SEARCH_EXHAUSTED;
    }
    int item = choose_item(search, &spot);
    Span life = item_span(&packing->items[item]);
    int64_t mark = packing->trail_count;
    if (pack_partial_place(packing, item) && pack_partial_check(packing)) {
      Outcome outcome = solve_parts(search, part);
      if (outcome != SEARCH_EXHAUSTED) return outcome;
    }
    pack_partial_undo(packing, mark);
    if (!spans_meet(packing->conflict, life)) return SEARCH_EXHAUSTED;
    search->failures_left--;
    // Only a packing with the item under all its unplaced neighbours was refuted. Those that reach
    // out of its life may be held up from there.
    Span held_up = span_join(pack_partial_explain(packing, life.first, spot.valley.floor),
                             pack_partial_explain(packing, life.end - 1, spot.valley.floor));
    deduce(search, life, span_join(packing->conflict, held_up));
    if (!bar_item(packing, item)) return SEARCH_EXHAUSTED;
  }
}

static Outcome solve_part(Search *search, Span part) {
  Span *conflict = &search->packing.conflict;
  int base = search->deduction_count;
  Outcome outcome = decide_until_failure(search, part);
  while (search->deduction_count > base) {
    const Deduction *deduction = &search->deductions[--search->deduction_count];
    if (spans_meet(*conflict, deduction->about))
      *conflict = span_join(*conflict, deduction->because);
  }
  return outcome;
}

// Of the stretches in `span` that unplaced items join, the one with the most failures.
static Span hardest_part(PartialPacking *packing, Span span) {
  int hardest = -1;
  for (int s = span.first; s < span.end; s++)
    if (packing->load[s] && (hardest < 0 || packing->failures[s] > packing->failures[hardest]))
      hardest = s;
  packing->work += 2 * (span.end - span.first);
  if (hardest < 0) return (Span){0};
  Span part = {hardest, hardest + 1};
  while (packing->crossing[part.first]) part.first--;
  while (part.end < span.end && packing->crossing[part.end]) part.end++;
  return part;
}

static Outcome solve_parts(Search *search, Span span) {
  for (Span part; (part = hardest_part(&search->packing, span)).end;) {
    int64_t failures_left = search->failures_left;
    Outcome outcome = solve_part(search, part);
    if (outcome != SEARCH_FOUND) return outcome;
    search->failures_left = failures_left; // they were not in vain
  }
  return SEARCH_FOUND;
}

// Long items go first. How much size counts beside that, and a good fit, is drawn for each run.
static void draw_taste(Search *search, Span part) {
  PartialPacking *packing = &search->packing;
  Job *job = packing->job;
  int size_eighths = pack_random(job, 3) ? pack_random(job, 7) : 0;
  int noise = 2 * LOG_ONE >> pack_random(job, 5);
  search->edge_bonus = pack_random(job, 10 * LOG_ONE);
  search->level_bonus = pack_random(job, 12 * LOG_ONE);
  for (int at = pack_partial_items_within(packing, part) - 1; at >= 0; at--) {
    int i = packing->scratch_list[at];
    search->preference[i] = pack_log(packing->items[i].length) +
                            pack_log(packing->items[i].size) * size_eighths / 8 +
                            pack_random(job, noise);
    packing->work += 10;
  }
}

// Luby's sequence 1, 1, 2, 1, 1, 2, 4, ... gives runs of every length an equal share of the work.
static Outcome solve_with_restarts(Search *search, Span part) {
  for (int64_t round = 1, length = 1; search_spend(search);) {
    draw_taste(search, part);
    search->failures_left = FAILURES_PER_RUN * length;
    Outcome outcome = solve_part(search, part);
    if (outcome != SEARCH_GAVE_UP) return outcome;
    pack_partial_undo(&search->packing, 0);
    if (length == (round & -round))
      round++, length = 1;
    else
      length *= 2;
  }
  return SEARCH_GAVE_UP;
}

// An item that lives through a whole part can be moved to its bottom, if all can slide up for it.
static bool items_can_slide(const PartialPacking *packing) {
  const Model *model = packing->model;
  bool can = !model->has_pins && !model->has_alignment && !model->has_gaps;
  for (int i = 0; i < model->item_count; i++)
    can &= packing->highest[i] + model->items[i].size == packing->ceiling[0];
  return can;
}

static int longest_spanning_item(PartialPacking *packing, Span part) {
  int best = -1;
  for (int at = pack_partial_items_at(packing, part.first) - 1; at >= 0; at--) {
    int i = packing->scratch_list[at];
    if (packing->items[i].end == part.end &&
        (best < 0 || packing->items[i].length >= packing->items[best].length))
      best = i;
  }
  return best;
}

// Nothing done at this level is a guess, so it is never undone.
static Outcome solve_whole(Search *search) {
  PartialPacking *packing = &search->packing;
  bool can_slide = items_can_slide(packing);
  if (!pack_partial_check(packing)) return SEARCH_EXHAUSTED;
  for (Span part; (part = hardest_part(packing, (Span){0, packing->model->section_count})).end;) {
    if (!search_spend(search)) return SEARCH_GAVE_UP;
    packing->trail_count = 0;
    int item = can_slide ? longest_spanning_item(packing, part) : -1;
    if (item >= 0) {
      if (!pack_partial_place(packing, item) || !pack_partial_check(packing))
        return SEARCH_EXHAUSTED;
    } else {
      Outcome outcome = solve_with_restarts(search, part);
      if (outcome != SEARCH_FOUND) return outcome;
    }
  }
  return SEARCH_FOUND;
}

Outcome pack_search(Job *job, const Model *model, int64_t bytes, int64_t budget, int64_t *offsets) {
  if (model->item_count > MOST_ITEMS ||
      (int64_t)model->item_count * model->section_count > MOST_CELLS || budget <= 0 || job->stopped)
    return SEARCH_GAVE_UP;
  Mark mark = job->top;
  int deduction_capacity = DEDUCTIONS_PER_ITEM * model->item_count + 4096;
  Search search = {.packing = pack_partial_new(job, model, bytes),
                   .deadline = job->progress.work + budget,
                   .preference = PACK_NEW(job, int, model->item_count),
                   .choices = PACK_NEW(job, int, model->section_count + 1),
                   .deductions = PACK_NEW(job, Deduction, deduction_capacity),
                   .deduction_capacity = deduction_capacity};
  for (int s = 0; s < model->section_count; s++) model->failures[s] /= 2;
  Outcome outcome = solve_whole(&search);
  for (int i = 0; i < model->item_count && outcome == SEARCH_FOUND; i++)
    offsets[i] = search.packing.offset[i];
  search_spend(&search);
  pack_release(job, mark);
  return outcome == SEARCH_EXHAUSTED && model->has_overhangs ? SEARCH_GAVE_UP : outcome;
}
