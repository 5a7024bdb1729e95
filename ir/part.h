// A part is what slides leave of a constant on one trip of the loops around them, through any other
// views of fixed sizes. Kernels take it for a constant, and the plan stores one after another.
#pragma once

#include "ir/graph.h"

enum { MOST_PART_LOOPS = 4 };

typedef struct {
  const Region *body;
  int64_t stride; // through the whole's elements, on each trip
} PartMove;

typedef struct {
  const Value *whole;
  Tensor first;
  const Node *slide;               // the one over the whole
  PartMove moves[MOST_PART_LOOPS]; // outermost first
  int move_count;
} WeightPart;

bool value_as_part(const Value *value, WeightPart *out); // false for NULL and for a constant
// Whether its elements are known on every trip: it is a constant, or a part of one.
bool value_is_weight(const Value *value);

// These need the loops to be finished. Parts are numbered in the order that the trips reach them.
int64_t part_trips(const PartMove *move);
int64_t part_count(const WeightPart *part);
// The whole's, and the range that the parts come from unless that is all of it: "fc.weight[0:64]".
const char *part_name(Context *cx, const WeightPart *part); // NULL as for weight_name
// `like` is a view of the first part. This gives the same view of another.
Tensor part_numbered(const WeightPart *part, int64_t number, Tensor like);

// A node as kernels see it, with a constant that has no uses in place of each part. No kernel packs
// an input past these slots.
enum { STAND_IN_SLOTS = 16 };
typedef struct {
  Node node;
  Value *inputs[STAND_IN_SLOTS];
  Value values[STAND_IN_SLOTS];
  Tensor tensors[STAND_IN_SLOTS]; // the first parts
} StandIn;
// `node` itself if it reads no part.
const Node *node_stand_in(const Node *node, StandIn *room);
