// When each root is born and last read, and how many bytes are alive at each moment, with the nodes
// in their present order. A node with regions spans several moments, and any other takes one.
#pragma once

#include "passes/memory/layouts.h"

typedef struct {
  int length;
  int *begin, *end; // by node id
  int *last_use;    // by the id of a root; one read inside a loop lasts as long as the loop
} Timeline;

Timeline timeline_new(Graph *graph);

// A number for each moment, with changes and maxima over ranges in logarithmic time.
typedef struct {
  int length;
  int64_t *added, *highest; // a binary tree: what was added to a whole subtree, and its maximum
} Profile;

Profile profile_new(Context *cx, int length);
// Both ends are inclusive.
void profile_add(Profile *profile, int first, int last, int64_t amount);
int64_t profile_max(const Profile *profile, int first, int last);
