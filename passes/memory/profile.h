// A number for each moment, with changes and maxima over ranges in logarithmic time.
#pragma once

#include "base/context.h"

typedef struct {
  int length;
  int64_t *added, *highest; // a binary tree: what was added to a whole subtree, and its maximum
} Profile;

Profile profile_new(Context *cx, int length);
// Both ends are inclusive.
void profile_add(Profile *profile, int first, int last, int64_t amount);
int64_t profile_max(const Profile *profile, int first, int last);
