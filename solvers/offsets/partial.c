// Places items, and finds out as early as it can when the rest will not fit.
#include "solvers/offsets/partial.h"

#include <string.h>

static void trail_grow(Board *board) {
  board->trail_capacity = 2 * board->trail_capacity + 1024;
  Change *trail = PACK_NEW(board->job, Change, board->trail_capacity);
  if (board->trail_count) memcpy(trail, board->trail, (size_t)board->trail_count * sizeof *trail);
  board->trail = trail;
}

static inline void change(Board *board, int64_t *where, int64_t value) {
  if (board->trail_count == board->trail_capacity) trail_grow(board);
  board->trail[board->trail_count++] = (Change){where, *where};
  *where = value;
}

void pack_board_undo(Board *board, int64_t trail_count) {
  board->work += 2 * (board->trail_count - trail_count);
  for (int64_t i = board->trail_count - 1; i >= trail_count; i--)
    *board->trail[i].where = board->trail[i].was;
  board->trail_count = trail_count;
  board->changed = (Span){board->model->section_count, 0};
}

static uint64_t *alive_at(const Board *board, int section) {
  return board->alive + (ptrdiff_t)section * board->words;
}

// A piece that starts above its item's offset is taken to reach down to it.
static void add_item(Board *board, int i, int64_t bytes) {
  const Item *item = &board->items[i];
  uint64_t bit = UINT64_C(1) << i % 64;
  board->unplaced[i / 64] |= bit;
  board->level[i] = 2 * greater(0, item->pin);
  board->highest[i] = pack_highest_offset(board->model, item, bytes);
  board->roof = greater(board->roof, item->pin);
  for (int s = item->first + 1; s < item->end; s++) board->crossing[s]++;
  for (const Piece *piece = item->pieces; piece < item->pieces + item->piece_count; piece++) {
    for (int s = piece->first; s < piece->end; s++) {
      alive_at(board, s)[i / 64] |= bit;
      board->load[s] += piece->top;
      board->ceiling[s] = greater(board->ceiling[s], board->highest[i] + piece->top);
      board->floor_item[s] = i;
    }
  }
  board->work += 20 + 3 * (item->end - item->first);
}

Board pack_board_new(Job *job, const Model *model, int64_t bytes) {
  int items = model->item_count, sections = model->section_count, words = (items + 63) / 64;
  Board board = {.job = job,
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
  for (int i = 0; i < items; i++) add_item(&board, i, bytes);
  for (int s = 0, i = 0; s <= sections; s++) {
    while (i < items && model->items[i].first < s) i++;
    board.first_item[s] = i;
  }
  for (int i = 0, s = 0; i < items; i++)
    for (; s < model->items[i].end; s++) board.oldest[s] = model->items[i].first;
  return board;
}

// The unplaced members of `set`, none of which may start outside `starts`.
static inline int list_unplaced(Board *board, const uint64_t *set, Span starts) {
  int *list = board->scratch_list, count = 0;
  int from = board->first_item[starts.first] / 64, to = (board->first_item[starts.end] + 63) / 64;
  for (int word = from; word < to; word++)
    for (uint64_t rest = set[word] & board->unplaced[word]; rest; rest &= rest - 1)
      list[count++] = 64 * word + __builtin_ctzll(rest);
  board->work += 10 + 2 * (to - from) + 2 * count;
  return count;
}

int pack_board_items_at(Board *board, int section) {
  return list_unplaced(board, alive_at(board, section),
                       (Span){board->oldest[section], section + 1});
}

int pack_board_items_within(Board *board, Span span) {
  int *list = board->scratch_list, count = 0, listed = list_unplaced(board, board->unplaced, span);
  for (int i = 0; i < listed; i++) {
    const Item *item = &board->items[list[i]];
    list[count] = list[i];
    count += item->first >= span.first && item->end <= span.end;
  }
  return count;
}

// An item that is not barred rests on something in its own life, so it is enough to reach the
// nearest section on each side whose top is that high. A bar was decided on all of its item's
// sections.
Span pack_board_explain(Board *board, int section, int64_t offset) {
  int sections = board->model->section_count, left = section, right = section;
  if (board->model->has_gaps) return (Span){0, sections};
  if (board->model->has_alignment) {
    Span lives = {section, section + 1};
    for (int i = pack_board_items_at(board, section) - 1; i >= 0; i--)
      lives = span_join(lives, item_span(&board->items[board->scratch_list[i]]));
    return lives;
  }
  if (board->top[section] >= offset) return (Span){section, section + 1};
  while (left >= 0 && board->top[left] < offset) left--;
  while (right < sections && board->top[right] < offset) right++;
  board->work += right - left;
  bool needs_left = false, needs_right = false, needs_either = false;
  for (int i = pack_board_items_at(board, section) - 1; i >= 0; i--) {
    const Item *item = &board->items[board->scratch_list[i]];
    bool on_left = item->first <= left, on_right = item->end > right;
    needs_left |= on_left && !on_right;
    needs_right |= on_right && !on_left;
    needs_either |= on_left && on_right;
  }
  if (needs_either && !needs_left && !needs_right)
    *(section - left < right - section ? &needs_left : &needs_right) = true;
  return (Span){needs_left ? left : section, (needs_right ? right : section) + 1};
}

bool pack_board_lift(Board *board, int i, int64_t level) {
  const Item *item = &board->items[i];
  int64_t offset = align_up(level_offset(level), item->alignment);
  level = 2 * offset - level_barred(level);
  if (level <= board->level[i]) return true;
  if (offset > board->highest[i]) {
    board->conflict = item_span(item);
    return false;
  }
  change(board, &board->level[i], level);
  if (offset > board->roof) change(board, &board->roof, offset);
  board->changed = span_join(board->changed, item_span(item));
  return true;
}

static bool place_piece(Board *board, const Piece *piece, int64_t top) {
  uint64_t *neighbours = board->scratch_set;
  Span starts = {board->oldest[piece->first], piece->end};
  int from = board->first_item[starts.first] / 64, to = (board->first_item[starts.end] + 63) / 64;
  memset(neighbours + from, 0, (size_t)(to - from) * sizeof *neighbours);
  for (int s = piece->first; s < piece->end; s++) {
    change(board, &board->top[s], top);
    change(board, &board->load[s], board->load[s] - piece->top);
    const uint64_t *alive = alive_at(board, s);
    for (int word = from; word < to; word++) neighbours[word] |= alive[word];
  }
  int count = list_unplaced(board, neighbours, starts);
  board->work += (piece->end - piece->first) * (6 + (to - from) / 2) + 3 * count;
  for (int i = 0; i < count; i++) {
    if (pack_board_lift(board, board->scratch_list[i], 2 * top)) continue;
    board->conflict = (Span){piece->first, piece->end};
    return false;
  }
  return true;
}

bool pack_board_place(Board *board, int i) {
  const Item *item = &board->items[i];
  int64_t offset = board->offset[i] = level_offset(board->level[i]);
  uint64_t *word = &board->unplaced[i / 64];
  change(board, (int64_t *)word, (int64_t)(*word & ~(UINT64_C(1) << i % 64)));
  change(board, &board->level[i], 2 * PACK_SKY);
  board->changed = span_join(board->changed, item_span(item));
  for (int s = item->first + 1; s < item->end; s++)
    change(board, &board->crossing[s], board->crossing[s] - 1);
  for (const Piece *piece = item->pieces; piece < item->pieces + item->piece_count; piece++)
    if (!place_piece(board, piece, offset + piece->top)) return false;
  return true;
}

static void update_floor(Board *board, int section) {
  int lowest = board->floor_item[section];
  if (level_offset(board->level[lowest]) <= board->floor[section]) return;
  for (int i = pack_board_items_at(board, section) - 1; i >= 0; i--)
    if (board->level[board->scratch_list[i]] < board->level[lowest])
      lowest = board->scratch_list[i];
  board->floor_item[section] = lowest;
  if (level_offset(board->level[lowest]) > board->floor[section])
    change(board, &board->floor[section], level_offset(board->level[lowest]));
}

static int64_t size_at(const Item *item, int section) {
  const Piece *piece = item->pieces;
  while (piece->end <= section) piece++;
  return piece->top;
}

// Stacks a section's items, ignoring all other sections, above the room that it may waste. Returns
// the height at which no item that is left can come next, or -1 if all of them fit.
static int64_t stack_stalls_at(Board *board, int section) {
  int64_t height = board->ceiling[section] - board->load[section];
  if (height < board->floor[section]) return greater(0, height);
  if (height >= board->roof) return -1;
  bool has_gaps = board->model->has_gaps;
  int *list = board->scratch_list, count = pack_board_items_at(board, section);
  while (count && height < board->roof) {
    int waiting = 0;
    for (int i = 0; i < count; i++) {
      int item = list[i];
      bool fits = board->level[item] <= 2 * height;
      int64_t size = has_gaps ? size_at(&board->items[item], section) : board->items[item].size;
      height += fits ? size : 0;
      list[waiting] = item;
      waiting += !fits;
    }
    board->work += count;
    if (waiting == count) return height;
    count = waiting;
  }
  return -1;
}

bool pack_board_check(Board *board) {
  Span changed = board->changed;
  board->changed = (Span){board->model->section_count, 0};
  for (int s = changed.first; s < changed.end; s++) {
    board->work += 3;
    if (!board->load[s]) continue;
    update_floor(board, s);
    int64_t stall = stack_stalls_at(board, s);
    if (stall < 0) continue;
    board->failures[s]++;
    board->conflict = pack_board_explain(board, s, stall + 1);
    return false;
  }
  return true;
}
