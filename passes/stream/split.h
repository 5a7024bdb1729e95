// The rewrites behind split_large_weights.
#pragma once

#include "ir/build.h"
#include "ir/target.h"

typedef struct {
  Graph *graph;
  const Target *target;
  double added_ns; // to a run, by the cuts so far
} Splitter;

typedef enum {
  INTO_A_LOOP,
  INTO_STEPS, // each with a weight of its own, so that some can be held and others not
} SplitForm;

// Each leaves alone a node that it is not about, or whose weights are no more than `bytes`.
void split_product(Splitter *s, Node *node, int64_t bytes, SplitForm form);
void fetch_by_rows(Graph *graph, Node *node, int64_t bytes);
// `spare` is what the activations leave of the room.
void split_layer(Splitter *s, Node *node, int64_t bytes, int64_t spare);
bool layer_exceeds(const Node *node, int64_t bytes);

// A multiple of `unit`, of at most `most` if that can be. One that leaves nothing of `count` over
// saves the code for the rest, and is worth up to half as many trips again.
int64_t part_width(int64_t count, int64_t most, int64_t unit);
