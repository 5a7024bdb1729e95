// First fit: each item in turn takes the lowest offset that is free for its whole life.
//
// What is taken lives in a segment tree over the sections. Each node keeps sorted ranges, merged
// where they touch, so an item steps over a solid stack of neighbours at once and never meets them
// one by one.
#include "solvers/offsets/solvers.h"

#include <string.h>

typedef struct {
  int64_t bottom, top;
} Range;

typedef struct {
  Range *ranges;
  int count, capacity;
} RangeSet;

typedef struct {
  RangeSet throughout; // taken in all of the node's sections, and not noted so higher up
  RangeSet anywhere;   // taken in some of them, by pieces noted here or below
} TreeNode;

// A set that one piece of the item in hand must avoid.
typedef struct {
  const Range *next, *end;
  const Piece *piece;
} Cursor;

typedef struct {
  Job *job;
  TreeNode *nodes; // a heap from index 1
  int leaves;
  int levels; // no piece is long enough to fill a node above these
  Cursor *cursors;
  int cursor_count;
  int64_t work;
} Occupancy;

// The first range that ends above `offset`.
static const Range *range_above(const Range *ranges, const Range *end, int64_t offset) {
  for (ptrdiff_t count = end - ranges; count > 0;) {
    ptrdiff_t half = count / 2;
    bool below = ranges[half].top <= offset;
    ranges += below ? count - half : 0;
    count = half;
  }
  return ranges;
}

static void set_add(Occupancy *taken, RangeSet *set, Range range) {
  if (set->count == set->capacity) {
    set->capacity = set->capacity ? 2 * set->capacity : 2;
    Range *ranges = PACK_NEW(taken->job, Range, set->capacity);
    if (set->count) memcpy(ranges, set->ranges, (size_t)set->count * sizeof *ranges);
    set->ranges = ranges;
  }
  Range *ranges = set->ranges;
  int from = (int)(range_above(ranges, ranges + set->count, range.bottom - 1) - ranges), to = from;
  for (; to < set->count && ranges[to].bottom <= range.top; to++)
    range = (Range){lesser(range.bottom, ranges[to].bottom), greater(range.top, ranges[to].top)};
  taken->work += 16;
  if (to != from + 1) {
    memmove(ranges + from + 1, ranges + to, (size_t)(set->count - to) * sizeof *ranges);
    taken->work += (set->count - to) / 4;
    set->count += from + 1 - to;
  }
  ranges[from] = range;
}

// A piece fills a few nodes whole, and touches a part of at most two more on each level.
typedef struct {
  int whole[64], partial[64];
  int whole_count, partial_count;
} Cover;

static void cover_piece(const Occupancy *taken, const Piece *piece, Cover *out) {
  int first = taken->leaves + piece->first, end = taken->leaves + piece->end;
  out->whole_count = out->partial_count = 0;
  for (int left = first, right = end; left < right; left /= 2, right /= 2) {
    if (left % 2) out->whole[out->whole_count++] = left++;
    if (right % 2) out->whole[out->whole_count++] = --right;
  }
  for (int level = 1; level < taken->levels; level++) {
    int mask = (1 << level) - 1, left = first >> level, right = (end - 1) >> level;
    if (first & mask) out->partial[out->partial_count++] = left;
    if ((end & mask) && (left != right || !(first & mask)))
      out->partial[out->partial_count++] = right;
  }
}

static void occupy(Occupancy *taken, const Item *item, int64_t offset) {
  for (const Piece *piece = item->pieces; piece < item->pieces + item->piece_count; piece++) {
    Range range = {offset + piece->bottom, offset + piece->top};
    Cover cover;
    cover_piece(taken, piece, &cover);
    for (int i = 0; i < cover.whole_count; i++) {
      TreeNode *node = &taken->nodes[cover.whole[i]];
      set_add(taken, &node->anywhere, range);
      if (cover.whole[i] < taken->leaves) set_add(taken, &node->throughout, range);
    }
    for (int i = 0; i < cover.partial_count; i++)
      set_add(taken, &taken->nodes[cover.partial[i]].anywhere, range);
  }
}

static void add_cursor(Occupancy *taken, const RangeSet *set, const Piece *piece) {
  if (set->count)
    taken->cursors[taken->cursor_count++] = (Cursor){set->ranges, set->ranges + set->count, piece};
}

// Lifts `offset` until the cursor's piece clears the cursor's set.
static int64_t cursor_clear(Occupancy *taken, Cursor *cursor, int64_t offset, int64_t alignment) {
  const Piece *piece = cursor->piece;
  const Range *next = cursor->next;
  if (next < cursor->end && next->top <= offset + piece->bottom) {
    next = range_above(next + 1, cursor->end, offset + piece->bottom);
    taken->work += 12;
  }
  for (; next < cursor->end && next->bottom < offset + piece->top; next++, taken->work += 2)
    offset = greater(offset, align_up(next->top - piece->bottom, alignment));
  cursor->next = next;
  taken->work += 3;
  return offset;
}

static int64_t lowest_free(Occupancy *taken, const Item *item, int64_t offset) {
  taken->cursor_count = 0;
  for (const Piece *piece = item->pieces; piece < item->pieces + item->piece_count; piece++) {
    Cover cover;
    cover_piece(taken, piece, &cover);
    for (int i = 0; i < cover.whole_count; i++)
      add_cursor(taken, &taken->nodes[cover.whole[i]].anywhere, piece);
    for (int i = 0; i < cover.partial_count; i++)
      add_cursor(taken, &taken->nodes[cover.partial[i]].throughout, piece);
  }
  for (int at = 0, agreeing = 0; agreeing < taken->cursor_count;) {
    int64_t lifted = cursor_clear(taken, &taken->cursors[at], offset, item->alignment);
    agreeing = lifted == offset ? agreeing + 1 : 1;
    offset = lifted;
    if (++at == taken->cursor_count) at = 0;
  }
  return offset;
}

static Occupancy occupancy_new(Job *job, const Model *model) {
  Occupancy taken = {.job = job, .leaves = 1, .levels = 1, .work = 8 * model->section_count};
  while (taken.leaves < model->section_count) taken.leaves *= 2;
  int64_t most_pieces = 0;
  for (int i = 0; i < model->item_count; i++) {
    const Item *item = &model->items[i];
    while (1 << taken.levels <= item->end - item->first) taken.levels++;
    most_pieces = greater(most_pieces, item->piece_count);
  }
  taken.nodes = PACK_NEW(job, TreeNode, 2 * (int64_t)taken.leaves);
  taken.cursors = PACK_NEW(job, Cursor, most_pieces * 4 * taken.levels);
  return taken;
}

int *pack_rank(Job *job, const Model *model, int size_share) {
  int *order = pack_identity(job, model->item_count);
  Mark mark = job->top;
  int64_t *keys = PACK_NEW(job, int64_t, model->item_count);
  for (int i = 0; i < model->item_count; i++) {
    int64_t size = pack_log(model->items[i].size), length = pack_log(model->items[i].length);
    keys[i] = -((size * size_share + length * (16 - size_share)) * 64 * LOG_ONE + size + length);
  }
  pack_sort(job, order, model->item_count, keys);
  pack_release(job, mark);
  return order;
}

static void spend_work(Occupancy *taken, int64_t more) {
  pack_spend(taken->job, taken->work + more);
  taken->work = 0;
}

bool pack_first_fit(Job *job, const Model *model, const int *order, int64_t *out_offsets) {
  Mark mark = job->top;
  Occupancy taken = occupancy_new(job, model);
  int unplaced = 0;
  for (int i = 0; i < model->item_count; i++) {
    out_offsets[i] = model->items[i].pin;
    unplaced += model->items[i].pin == NOT_PINNED;
  }
  for (int i = 0; i < model->item_count && unplaced && !job->stopped; i++) {
    if (model->items[i].pin == NOT_PINNED) continue;
    occupy(&taken, &model->items[i], out_offsets[i]);
    spend_work(&taken, 0);
  }
  for (int rank = 0; unplaced && !job->stopped; rank++) {
    const Item *item = &model->items[order[rank]];
    if (item->pin != NOT_PINNED) continue;
    out_offsets[order[rank]] = lowest_free(&taken, item, 0);
    occupy(&taken, item, out_offsets[order[rank]]);
    spend_work(&taken, 30);
    unplaced--;
  }
  pack_release(job, mark);
  return !unplaced;
}
