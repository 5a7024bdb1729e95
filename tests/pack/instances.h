// Packing problems to test on, and a checker that shares no code with the packer.
#pragma once

#include "solvers/offsets/pack.h"

enum { WITH_ALIGNMENT = 1, WITH_PINS = 2, WITH_GAPS = 4, WITH_WINDOWS = 8, ALL_FEATURES = 15 };

typedef struct {
  PackBuffer *buffers;
  PackGap *gaps; // one for each buffer
  int count;
} Instance;

Instance instance_new(int count);
void instance_free(Instance *instance);

// Lives of up to `longest` steps that start before `steps`. Pinned buffers never collide.
Instance instance_random(uint64_t seed, int count, int steps, int longest, int largest,
                         int features);
// Cut from a solid block of `steps` by `height`, so that the best packing has no room to spare.
Instance instance_tiled(uint64_t seed, int steps, int longest, int height, int largest);

bool buffers_collide(const PackBuffer *a, const PackBuffer *b);
// Solves, and asserts that the packing is valid and that the result describes it.
PackResult solve_checked(Instance *instance, PackOptions options);
