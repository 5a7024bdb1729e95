// Seeded numbers, the same on every machine.
#pragma once

#include <stdint.h>

// SplitMix64.
static inline uint64_t ac_random_next(uint64_t *state) {
  uint64_t bits = *state += 0x9e3779b97f4a7c15u;
  bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9u;
  bits = (bits ^ bits >> 27) * 0x94d049bb133111ebu;
  return bits ^ bits >> 31;
}

// What stands at `place` when `count` things are shuffled by `key`. No order is kept in memory: a
// Feistel network permutes the next power of four, and is applied until it lands below the count.
static inline int64_t ac_shuffled(int64_t place, int64_t count, uint64_t key) {
  enum { ROUNDS = 8, FEWEST_BITS = 4 };
  int bits = FEWEST_BITS;
  while ((uint64_t)(count - 1) >> bits >> bits) bits++;
  const uint64_t mask = ((uint64_t)1 << bits) - 1;
  uint64_t number = (uint64_t)place;
  do {
    uint64_t keys = key;
    for (int round = 0; round < ROUNDS; round++) {
      uint64_t low = number & mask, mixed = ac_random_next(&keys) ^ low;
      number = low << bits | ((number >> bits ^ ac_random_next(&mixed)) & mask);
    }
  } while (number >= (uint64_t)count);
  return (int64_t)number;
}
