// The time of one tiling, part by part, so that estimates can be set beside a profile.
//
// A profile knows steps only by the names of their nodes. So a bill has a line for each task of
// the graph's body, and sums compare only over a stretch: lines that share no name and no chain
// with any other line.
#pragma once

#include "passes/tile/chain.h"
#include "passes/tile/ladder.h"

typedef struct {
  Target *target; // its own copy, whose speeds may be changed
  Cuts cuts;
  Sequences sequences;
  Chain *chains; // by region
  int lines;
  Table first_lines; // from a name to an int
  int *last_alike;   // by line: the last that has one of its names
} Bill;

Bill bill_new(const Tiling *tiling, const Target *target);
// Fills in each line's estimate, and returns their sum.
double bill_price(const Bill *bill, double *out_ns);

// These two take the cuts of any tiling of the same graph.
int bill_line_of(const Bill *bill, Cut cut); // the first
// By line: whether a stretch starts there. One more, past the last line, is true.
bool *bill_starts(const Bill *bill, Cuts cuts);

typedef struct {
  const char *node;
  double time;
} NodeTime;
typedef VECTOR(NodeTime) NodeTimes;

// By line. The time of names that no line has is shared among all.
double *bill_enter(const Bill *bill, NodeTimes times);
