// A partial packing: the state of the exact search, with some items placed from the ground up.
// Every unplaced item has a lowest offset still open to it, and every section a floor: the lowest
// of those among its items. All changes go on a trail, so that they can be undone.
#pragma once

#include "solvers/offsets/model.h"

// Sections [first, end).
typedef struct {
  int first, end;
} Span;

// An item's level is twice its lowest open offset, less one when it would not rest on anything
// there. Such an item is barred: it can only go on top of one that is still unplaced.
static inline int64_t level_offset(int64_t level) { return (level + 1) >> 1; }
static inline bool level_barred(int64_t level) { return level & 1; }

typedef struct {
  int64_t *where, was;
} Change;

typedef struct {
  Job *job;
  const Model *model;
  const Item *items;

  int64_t *level, *highest, *offset; // by item
  int words;                         // in a set of items
  uint64_t *unplaced, *scratch_set;
  int *scratch_list;

  // By section.
  uint64_t *alive;  // a set of items
  int *first_item;  // the first that starts here or later
  int *oldest;      // the section where the earliest item that reaches this one starts
  int64_t *ceiling; // the highest that any of its items may end
  int64_t *floor;
  int *floor_item;   // one that may still be at the floor
  int64_t *top;      // of the placed items
  int64_t *load;     // of the unplaced ones
  int64_t *crossing; // how many of those come from the section before
  int64_t *failures; // the model's; never undone

  int64_t roof;  // no unplaced item's lowest offset is higher
  Span changed;  // since the last check
  Span conflict; // after a failure: it holds whatever was decided outside these sections
  Change *trail;
  int64_t trail_count, trail_capacity;
  int64_t work;
} PartialPacking;

static inline Span span_join(Span a, Span b) {
  return (Span){(int)lesser(a.first, b.first), (int)greater(a.end, b.end)};
}
static inline bool spans_meet(Span a, Span b) { return a.first < b.end && b.first < a.end; }
static inline Span item_span(const Item *item) { return (Span){item->first, item->end}; }

// With nothing placed, and every item to end within `bytes`.
PartialPacking pack_partial_new(Job *job, const Model *model, int64_t bytes);
// Back to when the trail was that long.
void pack_partial_undo(PartialPacking *packing, int64_t trail_count);

// Each of these lists unplaced items, in packing->scratch_list, and returns how many.
int pack_partial_items_at(PartialPacking *packing, int section);
int pack_partial_items_within(PartialPacking *packing, Span span);

// These return false, and set packing->conflict, when no packing can follow.
bool pack_partial_place(PartialPacking *packing, int item);
bool pack_partial_lift(PartialPacking *packing, int item, int64_t level);
bool pack_partial_check(PartialPacking *packing); // brings the floors up to date

// Sections whose decisions keep every item of `section` that is at `offset` or above from being
// lower.
Span pack_partial_explain(PartialPacking *packing, int section, int64_t offset);
