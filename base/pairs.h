// Flags of the form LEFT=RIGHT that pair two names, or many at once by `*`.
#pragma once

#include "base/words.h"

typedef struct {
  const char *left, *right;
} NamePair;
typedef VECTOR(NamePair) NamePairs;

// The `names` that LEFT matches, each with RIGHT as it then reads: a `*` on the right stands for
// what the same one on the left matched. Names may hold `=` and `*`, and an exact one comes first.
NamePairs pair_names(Context *cx, const char *flag, Words names);
