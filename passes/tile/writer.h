// What the two halves of a chain's rewriting share: rewrite.c lays out the trips, and write_trip.c
// writes one.
#pragma once

#include "passes/tile/trip.h"

// What passes from trip to trip for one of the members' outputs. Either may be NULL.
enum {
  HALO,  // its latest rows, while a reader still needs them
  WHOLE, // its rows so far, if something after the chain reads it; or its total, or a layer's state
  CARRIES
};

#define TOTAL_SO_FAR "the running total of "

typedef struct {
  Value *carried[CARRIES];
  Value *strip; // within a trip: the halo and the band
  Extent strip_start;
  Value *waiting; // a band for `place` in its whole, where the old rows may still be read
  Band place;
} Progress;

typedef struct {
  const Chain *chain;
  Builder b;
  int first_root, end_root;
  Progress *progress; // by root, from the first
  Replacements replacements;
  bool advances; // the trip being written stands for the later steady ones too
} Writer;

static inline Progress *progress_of(const Writer *w, int root) {
  return &w->progress[root - w->first_root];
}
void writer_turn_to(Writer *w, int task);
// Marks newly built `rows` as the whole of the root, or as a piece that `role` introduces.
Value *stand_for(const Writer *w, int root, const char *role, Value *rows);
int total_holder(const Chain *chain, int root); // the last of the sums that share its total
ScalarOp total_combine(const Chain *chain, int root);
bool root_is_layer_state(const Chain *chain, int root);
void write_trip(Writer *w, const Trip *trip);
