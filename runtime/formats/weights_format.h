// The weights file, which the compiler writes and the executable maps: one page of header, the
// weights space byte for byte, the initial values of a training step's states, and a checksum for
// each block of those two. The generated code holds the checksum of that list, which ties the file
// to it.
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define AC_WEIGHTS_MAGIC "arenac-w"
#define AC_WEIGHTS_SUFFIX ".weights"
enum { AC_WEIGHTS_VERSION = 2, AC_WEIGHTS_START = 4096, AC_WEIGHTS_BLOCK = 64 << 10 };

static inline int64_t ac_block_count(int64_t bytes) {
  return (bytes + AC_WEIGHTS_BLOCK - 1) / AC_WEIGHTS_BLOCK;
}
static inline int64_t ac_sums_bytes(int64_t bytes) {
  return ac_block_count(bytes) * (int64_t)sizeof(uint64_t);
}

// Little-endian, and followed by zeros up to AC_WEIGHTS_START.
typedef struct {
  char magic[8];
  uint64_t version, size, checksum; // the size is without the header and the list
} AcWeightsHeader;

// The checksum guards against accidents, not forgery. Its lanes are independent, so it runs at the
// speed of memory, and each round is a bijection, so no change to a single word goes unseen.
enum { AC_CHECKSUM_LANES = 8, AC_CHECKSUM_BLOCK = AC_CHECKSUM_LANES * 8 };
enum { AC_CHECKSUM_LEAD = 32 }; // blocks that are asked for ahead

// The zero value has seen nothing.
typedef struct {
  uint64_t lanes[AC_CHECKSUM_LANES];
  unsigned char pending[AC_CHECKSUM_BLOCK];
  uint64_t size;
} AcChecksum;

static inline uint64_t ac_checksum_round(uint64_t state, uint64_t word) {
  state = (state + word + 1) * 0x9e3779b97f4a7c15u;
  return state ^ state >> 29;
}

static inline void ac_checksum_blocks(AcChecksum *sum, const unsigned char *bytes, size_t blocks) {
  uint64_t lanes[AC_CHECKSUM_LANES];
  memcpy(lanes, sum->lanes, sizeof lanes);
  for (; blocks; blocks--) {
    if (blocks > AC_CHECKSUM_LEAD)
      __builtin_prefetch(bytes + (size_t)AC_CHECKSUM_LEAD * AC_CHECKSUM_BLOCK);
#pragma GCC unroll 8
    for (int lane = 0; lane < AC_CHECKSUM_LANES; lane++, bytes += sizeof(uint64_t)) {
      uint64_t word;
      memcpy(&word, bytes, sizeof word);
      lanes[lane] = ac_checksum_round(lanes[lane], word);
    }
  }
  memcpy(sum->lanes, lanes, sizeof lanes);
}

// The result does not depend on how the bytes are divided among calls.
static inline void ac_checksum_add(AcChecksum *sum, const void *data, size_t size) {
  const unsigned char *bytes = (const unsigned char *)data;
  while (size) {
    size_t held = sum->size % AC_CHECKSUM_BLOCK, taken;
    if (held || size < AC_CHECKSUM_BLOCK) {
      taken = size < AC_CHECKSUM_BLOCK - held ? size : AC_CHECKSUM_BLOCK - held;
      memcpy(sum->pending + held, bytes, taken);
      if (held + taken == AC_CHECKSUM_BLOCK) ac_checksum_blocks(sum, sum->pending, 1);
    } else {
      taken = size - size % AC_CHECKSUM_BLOCK;
      ac_checksum_blocks(sum, bytes, taken / AC_CHECKSUM_BLOCK);
    }
    sum->size += taken;
    bytes += taken;
    size -= taken;
  }
}

static inline uint64_t ac_checksum_result(AcChecksum sum) {
  static const unsigned char zeros[AC_CHECKSUM_BLOCK] = {0};
  uint64_t result = sum.size;
  ac_checksum_add(&sum, zeros, AC_CHECKSUM_BLOCK - sum.size % AC_CHECKSUM_BLOCK);
  for (int lane = 0; lane < AC_CHECKSUM_LANES; lane++)
    result = ac_checksum_round(result, sum.lanes[lane]);
  return result;
}

static inline uint64_t ac_checksum(const void *data, size_t size) {
  AcChecksum sum = {0};
  ac_checksum_add(&sum, data, size);
  return ac_checksum_result(sum);
}
