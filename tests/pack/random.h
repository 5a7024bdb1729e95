// Seeded random numbers for the packer's and the scheduler's property tests.
#pragma once

#include <stdint.h>

// Uniform in [low, high].
static inline int random_between(uint64_t *state, int low, int high) {
  uint64_t bits = *state += 0x9e3779b97f4a7c15;
  bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
  return low + (int)((bits ^ bits >> 31) % (uint64_t)(high - low + 1));
}
