// A number for each moment, with changes and maxima over ranges in logarithmic time.
#pragma once

#include "base/context.h"

// A stretch of moments, relative to the number just before it.
typedef struct {
  int64_t rise;    // to its last moment
  int64_t highest; // at any of them
} Climb;

// A binary tree from index 1. Each leaf is one moment, and each other node joins its two children.
typedef struct {
  int leaves;
  Climb *tree;
} Profile;

Profile profile_new(Context *cx, const int64_t *numbers, int length);
// Both ends are inclusive.
void profile_add(Profile *profile, int first, int last, int64_t amount);
int64_t profile_max(const Profile *profile, int first, int last);
