// Extends a partial packing, and finds out as early as it can when the rest will not fit:
//
//   place     fixes an item at its lowest open offset, and lifts its unplaced neighbours over it
//   lift      raises an item's lowest open offset, and fails if it would end too high
//   check     in each section that those changed, finds the floor and stacks the unplaced items
//   explain   names the sections that a failure depends on, for the search to jump back to
#include "solvers/offsets/partial.h"

#include <string.h>

static void trail_grow(PartialPacking *packing) {
  packing->trail_capacity = 2 * packing->trail_capacity + 1024;
  Change *trail = PACK_NEW(packing->job, Change, packing->trail_capacity);
  if (packing->trail_count)
    memcpy(trail, packing->trail, (size_t)packing->trail_count * sizeof *trail);
  packing->trail = trail;
}

static inline void change(PartialPacking *packing, int64_t *where, int64_t value) {
  if (packing->trail_count == packing->trail_capacity) trail_grow(packing);
  packing->trail[packing->trail_count++] = (Change){where, *where};
  *where = value;
}

void pack_partial_undo(PartialPacking *packing, int64_t trail_count) {
  packing->work += 2 * (packing->trail_count - trail_count);
  for (int64_t i = packing->trail_count - 1; i >= trail_count; i--)
    *packing->trail[i].where = packing->trail[i].was;
  packing->trail_count = trail_count;
  packing->changed = (Span){packing->model->section_count, 0};
}

static uint64_t *alive_at(const PartialPacking *packing, int section) {
  return packing->alive + (ptrdiff_t)section * packing->words;
}

// A piece that starts above its item's offset is taken to reach down to it.
static void add_item(PartialPacking *packing, int i, int64_t bytes) {
  const Item *item = &packing->items[i];
  uint64_t bit = UINT64_C(1) << i % 64;
  packing->unplaced[i / 64] |= bit;
  packing->level[i] = 2 * greater(0, item->pin);
  packing->highest[i] = pack_highest_offset(packing->model, item, bytes);
  packing->roof = greater(packing->roof, item->pin);
  for (int s = item->first + 1; s < item->end; s++) packing->crossing[s]++;
  for (const Piece *piece = item->pieces; piece < item->pieces + item->piece_count; piece++) {
    for (int s = piece->first; s < piece->end; s++) {
      alive_at(packing, s)[i / 64] |= bit;
      packing->load[s] += piece->top;
      packing->ceiling[s] = greater(packing->ceiling[s], packing->highest[i] + piece->top);
      packing->floor_item[s] = i;
    }
  }
  packing->work += 20 + 3 * (item->end - item->first);
}

PartialPacking pack_partial_new(Job *job, const Model *model, int64_t bytes) {
  int items = model->item_count, sections = model->section_count, words = (items + 63) / 64;
  PartialPacking packing = {.job = job,
                            .model = model,
                            .items = model->items,
                            .level = PACK_NEW(job, int64_t, items),
                            .highest = PACK_NEW(job, int64_t, items),
                            .offset = PACK_NEW(job, int64_t, items),
                            .words = words,
                            .unplaced = PACK_NEW(job, uint64_t, words),
                            .scratch_set = PACK_NEW(job, uint64_t, words),
                            .scratch_list = PACK_NEW(job, int, items),
                            .alive = PACK_NEW(job, uint64_t, (int64_t)words * sections),
                            .first_item = PACK_NEW(job, int, sections + 1),
                            .oldest = PACK_NEW(job, int, sections),
                            .ceiling = PACK_NEW(job, int64_t, sections),
                            .floor = PACK_NEW(job, int64_t, sections),
                            .floor_item = PACK_NEW(job, int, sections),
                            .top = PACK_NEW(job, int64_t, sections),
                            .load = PACK_NEW(job, int64_t, sections),
                            .crossing = PACK_NEW(job, int64_t, sections),
                            .failures = model->failures,
                            .changed = {0, sections}};
  for (int i = 0; i < items; i++) add_item(&packing, i, bytes);
  for (int s = 0, i = 0; s <= sections; s++) {
    while (i < items && model->items[i].first < s) i++;
    packing.first_item[s] = i;
  }
  for (int i = 0, s = 0; i < items; i++)
    for (; s < model->items[i].end; s++) packing.oldest[s] = model->items[i].first;
  return packing;
}

// The unplaced members of `set`, none of which may start outside `starts`.
static inline int list_unplaced(PartialPacking *packing, const uint64_t *set, Span starts) {
  int *list = packing->scratch_list, count = 0;
  int from = packing->first_item[starts.first] / 64,
      to = (packing->first_item[starts.end] + 63) / 64;
  for (int word = from; word < to; word++)
    for (uint64_t rest = set[word] & packing->unplaced[word]; rest; rest &= rest - 1)
      list[count++] = 64 * word + __builtin_ctzll(rest);
  packing->work += 10 + 2 * (to - from) + 2 * count;
  return count;
}

int pack_partial_items_at(PartialPacking *packing, int section) {
  return list_unplaced(packing, alive_at(packing, section),
                       (Span){packing->oldest[section], section + 1});
}

int pack_partial_items_within(PartialPacking *packing, Span span) {
  int *list = packing->scratch_list, count = 0,
      listed = list_unplaced(packing, packing->unplaced, span);
  for (int i = 0; i < listed; i++) {
    const Item *item = &packing->items[list[i]];
    list[count] = list[i];
    count += item->first >= span.first && item->end <= span.end;
  }
  return count;
}

// An item that is not barred rests on something in its own life, so it is enough to reach the
// nearest section on each side whose top is that high. A bar was decided on all of its item's
// sections.
Span pack_partial_explain(PartialPacking *packing, int section, int64_t offset) {
  int sections = packing->model->section_count, left = section, right = section;
  if (packing->model->has_gaps) return (Span){0, sections};
  if (packing->model->has_alignment) {
    Span lives = {section, section + 1};
    for (int i = pack_partial_items_at(packing, section) - 1; i >= 0; i--)
      lives = span_join(lives, item_span(&packing->items[packing->scratch_list[i]]));
    return lives;
  }
  if (packing->top[section] >= offset) return (Span){section, section + 1};
  while (left >= 0 && packing->top[left] < offset) left--;
  while (right < sections && packing->top[right] < offset) right++;
  packing->work += right - left;
  bool needs_left = false, needs_right = false, needs_either = false;
  for (int i = pack_partial_items_at(packing, section) - 1; i >= 0; i--) {
    const Item *item = &packing->items[packing->scratch_list[i]];
    bool on_left = item->first <= left, on_right = item->end > right;
    needs_left |= on_left && !on_right;
    needs_right |= on_right && !on_left;
    needs_either |= on_left && on_right;
  }
  if (needs_either && !needs_left && !needs_right)
    *(section - left < right - section ? &needs_left : &needs_right) = true;
  return (Span){needs_left ? left : section, (needs_right ? right : section) + 1};
}

bool pack_partial_lift(PartialPacking *packing, int i, int64_t level) {
  const Item *item = &packing->items[i];
  int64_t offset = align_up(level_offset(level), item->alignment);
  level = 2 * offset - level_barred(level);
  if (level <= packing->level[i]) return true;
  if (offset > packing->highest[i]) {
    packing->conflict = item_span(item);
    return false;
  }
  change(packing, &packing->level[i], level);
  if (offset > packing->roof) change(packing, &packing->roof, offset);
  packing->changed = span_join(packing->changed, item_span(item));
  return true;
}

static bool place_piece(PartialPacking *packing, const Piece *piece, int64_t top) {
  uint64_t *neighbours = packing->scratch_set;
  Span starts = {packing->oldest[piece->first], piece->end};
  int from = packing->first_item[starts.first] / 64,
      to = (packing->first_item[starts.end] + 63) / 64;
  memset(neighbours + from, 0, (size_t)(to - from) * sizeof *neighbours);
  for (int s = piece->first; s < piece->end; s++) {
    change(packing, &packing->top[s], top);
    change(packing, &packing->load[s], packing->load[s] - piece->top);
    const uint64_t *alive = alive_at(packing, s);
    for (int word = from; word < to; word++) neighbours[word] |= alive[word];
  }
  int count = list_unplaced(packing, neighbours, starts);
  packing->work += (piece->end - piece->first) * (6 + (to - from) / 2) + 3 * count;
  for (int i = 0; i < count; i++) {
    if (pack_partial_lift(packing, packing->scratch_list[i], 2 * top)) continue;
    packing->conflict = (Span){piece->first, piece->end};
    return false;
  }
  return true;
}

bool pack_partial_place(PartialPacking *packing, int i) {
  const Item *item = &packing->items[i];
  int64_t offset = packing->offset[i] = level_offset(packing->level[i]);
  uint64_t *word = &packing->unplaced[i / 64];
  change(packing, (int64_t *)word, (int64_t)(*word & ~(UINT64_C(1) << i % 64)));
  change(packing, &packing->level[i], 2 * PACK_SKY);
  packing->changed = span_join(packing->changed, item_span(item));
  for (int s = item->first + 1; s < item->end; s++)
    change(packing, &packing->crossing[s], packing->crossing[s] - 1);
  for (const Piece *piece = item->pieces; piece < item->pieces + item->piece_count; piece++)
    if (!place_piece(packing, piece, offset + piece->top)) return false;
  return true;
}

static void update_floor(PartialPacking *packing, int section) {
  int lowest = packing->floor_item[section];
  if (level_offset(packing->level[lowest]) <= packing->floor[section]) return;
  for (int i = pack_partial_items_at(packing, section) - 1; i >= 0; i--)
    if (packing->level[packing->scratch_list[i]] < packing->level[lowest])
      lowest = packing->scratch_list[i];
  packing->floor_item[section] = lowest;
  if (level_offset(packing->level[lowest]) > packing->floor[section])
    change(packing, &packing->floor[section], level_offset(packing->level[lowest]));
}

static int64_t size_at(const Item *item, int section) {
  const Piece *piece = item->pieces;
  while (piece->end <= section) piece++;
  return piece->top;
}

// Stacks a section's items, ignoring all other sections, above the room that it may waste. Returns
// the height at which no item that is left can come next, or -1 if all of them fit.
static int64_t stack_stalls_at(PartialPacking *packing, int section) {
  int64_t height = packing->ceiling[section] - packing->load[section];
  if (height < packing->floor[section]) return greater(0, height);
  if (height >= packing->roof) return -1;
  bool has_gaps = packing->model->has_gaps;
  int *list = packing->scratch_list, count = pack_partial_items_at(packing, section);
  while (count && height < packing->roof) {
    int waiting = 0;
    for (int i = 0; i < count; i++) {
      int item = list[i];
      bool fits = packing->level[item] <= 2 * height;
      int64_t size = has_gaps ? size_at(&packing->items[item], section) : packing->items[item].size;
      height += fits ? size : 0;
      list[waiting] = item;
      waiting += !fits;
    }
    packing->work += count;
    if (waiting == count) return height;
    count = waiting;
  }
  return -1;
}

bool pack_partial_check(PartialPacking *packing) {
  Span changed = packing->changed;
  packing->changed = (Span){packing->model->section_count, 0};
  for (int s = changed.first; s < changed.end; s++) {
    packing->work += 3;
    if (!packing->load[s]) continue;
    update_floor(packing, s);
    int64_t stall = stack_stalls_at(packing, s);
    if (stall < 0) continue;
    packing->failures[s]++;
    packing->conflict = pack_partial_explain(packing, s, stall + 1);
    return false;
  }
  return true;
}
