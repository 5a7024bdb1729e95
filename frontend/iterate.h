// The iteration that ONNX's Loop and Scan have in common.
#pragma once

#include "frontend/importer.h"

enum { MAX_UNROLLED_TRIPS = 100000 };

// The body takes the states and a slice of each scanned tensor, and gives the next states and a row
// for each stack. The call's outputs are the last states, then the stacks.
typedef struct {
  Call *call;
  Subgraph subgraph;
  bool is_loop;     // the body also takes a counter and a condition first, and gives a condition
  Value *limit;     // on the trips: an int64 scalar, or NULL
  Value *condition; // for the first trip: a bool scalar
  OnnxValues states;
  Values scanned; // along axis 0
  bool must_loop; // its trips cannot be known at compile time; iterate() finds that out
} Iteration;

typedef struct {
  OnnxValues states;
  Values stacks; // along axis 0; NULL for one that nothing wants
  Value *trips;  // how many rows are filled, or NULL for all
} Outcome;

Outcome iterate(Iteration iteration);

// The only element of `value`, which must be of `type`, as a scalar. `role` names it in a refusal.
Value *scalar_from(Builder *b, Value *value, DType type, const char *role);

// The body of a loop that has nothing to slice.
typedef struct {
  const Region *body;
  Value *counter, *condition; // a parameter, and whether another trip follows
  int first_state;            // among the parameters
  Values initial, next;       // for each state
} WhileLoop;

// From trips.c. For a loop that is sure to start. False when data decides the number of trips, or
// it is too large to count.
bool count_trips(Importer *importer, const WhileLoop *loop, int64_t limit, int64_t *out_trips);
// For a loop that counts up to a size that varies, if `first` lets it start. False for any other.
bool formula_trips(Call *call, const WhileLoop *loop, Value *first, Extent *out_trips);
