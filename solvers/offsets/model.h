// The problem as the solvers see it. Time is cut into sections, one for each largest set of buffers
// that are alive together, and bytes are counted in the largest unit that loses no packing.
#pragma once

#include "solvers/offsets/job.h"

// Above any offset, and far enough from the limit that a few can be added.
#define PACK_SKY (INT64_C(1) << 61)
#define NOT_PINNED (-1)

// A rectangle that an item holds: sections [first, end) and units [bottom, top) from its offset.
typedef struct {
  int item;
  int first, end;
  int64_t bottom, top;
} Piece;

// A buffer that holds some bytes at some time. Without gaps it is one piece.
typedef struct {
  int buffer;
  int first, end; // the sections from its first piece to its last
  int piece_count;
  const Piece *pieces;
  int64_t size, alignment, pin; // in units
  int64_t bytes;
  int length; // in sections of the whole problem
} Item;

typedef struct {
  Item *items; // by rising first section
  Piece *pieces;
  int item_count, piece_count, section_count;
  int64_t *load; // the units held in each section
  int64_t peak_load;
  int64_t *failures; // how often searches have failed in each section: where to start the next
  int64_t unit;
  int64_t padding;     // the most bytes by which an item's size was rounded up to whole units
  int64_t live_peak;   // in bytes
  int64_t least_bytes; // the end of the highest buffer, were each alone
  bool has_pins, has_alignment, has_gaps;
  bool has_overhangs; // some piece starts above its item's offset
} Model;

// Returns what is wrong with buffers[*out_culprit], or NULL.
const char *pack_validate(const PackBuffer *buffers, int count, int *out_culprit);
Model pack_model(Job *job, const PackBuffer *buffers, int count);
// Some of the items, listed in rising order, in the same units but with sections of their own.
Model pack_submodel(Job *job, const Model *whole, const int *items, int count);
// The same items, each holding all its bytes from its first piece to its last.
Model pack_fill_gaps(Job *job, const Model *model);
// The highest offset at which an item ends within `bytes`, which is at least `least_bytes`.
int64_t pack_highest_offset(const Model *model, const Item *item, int64_t bytes);
// Copies `trial` over `best` if it is lower.
void pack_keep_lower(const Model *model, int64_t *best, const int64_t *trial);
int64_t pack_height(const Model *model, const int64_t *offsets); // in bytes
