// Where each value's elements lie: in which storage, and under what strides. Values that share a
// storage become one buffer of the plan.
#pragma once

#include "ir/plan.h"
#include "passes/memory/axis_order.h"

typedef struct {
  const char *name;
  BufferKind kind;
  int64_t bytes;      // at the largest sizes
  int first, last;    // moments of the timeline
  const Value *value; // that it is named after; it fills the storage at every size
  Buffer *buffer;     // once a step has used it
} Storage;

typedef struct {
  Storage *storage; // NULL within a constant
  Layout layout;
  const Advance *advance;
} Place;

// A chance to share bytes, and what came of it.
typedef struct {
  const Node *node;
  const Value *value;
  const Value *whole;       // what it would lie in; NULL for a result of the graph
  bool saves_a_copy;        // or else it would be overwritten
  const char *obstacle;     // NULL if it was taken
  const Node *later_reader; // where that is the obstacle
} Sharing;

// A tensor that lies in an output before that is written.
typedef struct {
  const Value *value;
  const Storage *output;
} Loan;

typedef struct {
  const Layouts *layouts;
  Place *roots;              // by value id
  Storage *inputs, *results; // by port
  int64_t peak;              // the most bytes of the arena alive at once
  int64_t copied_bytes;
  VECTOR(Sharing) sharings;
  VECTOR(Loan) loans;
} Placement;

// Decides which values share bytes, with the nodes in their present order.
Placement *place_values(const Layouts *layouts);
// Shares only what must be: a tensor that is filled band by band.
Placement *place_apart(const Layouts *layouts);
// Also reorders the nodes, where that lowers the peak.
Placement *schedule_and_place(const Layouts *layouts);
// The order that tiling and recomputation start from.
void schedule_for_search(const Layouts *layouts);

// Adds to the graph's remarks what came of each chance to share.
void remark_on_sharing(const Placement *placement);

Placement *placement_new(const Layouts *layouts); // with only the io placed
Storage *storage_new(Context *cx, const Value *root, int first, int last);
Extent storage_used(Context *cx, const Storage *storage); // as Buffer.used
Place place_of(const Placement *placement, const Value *value);
int loop_depth(const Node *node); // how many loops are around it
bool place_equal(const Place *a, const Place *b);

// A value that must come to lie in a given place: a part of a concatenation, a loop's first or next
// state, a result. It is copied there unless it was made there.
typedef struct {
  const Value *source;
  const Value *whole; // what the place belongs to; NULL for a result of the graph
  Place destination;
} Transfer;
typedef VECTOR(Transfer) Transfers;

// In an order that is safe to copy in.
Transfers node_transfers(const Placement *placement, const Node *node);
