// What the kernels of attention do to scores. A ScoreBlock has a query in each lane.
#ifndef ARENAC_RUNTIME_CPU_SCORES_H
#define ARENAC_RUNTIME_CPU_SCORES_H

#include "runtime/cpu/attention.h"
#include "runtime/cpu/tile.h"
#include "runtime/cpu/vector.h"

enum { KEY_BLOCK = AC_KEY_BLOCK };

typedef struct {
  int64_t first_query, first_key;
  int queries, keys; // up to a vector, and up to KEY_BLOCK
} ScoreBlock;

typedef struct {
  int64_t first, end;
} KeyRange;

// Covers the keys that some queries see. It is empty only if there are no keys at all.
static inline KeyRange keys_seen(const AcAttention *a, int64_t first_query, int64_t queries) {
  if (!a->causal) return (KeyRange){0, a->keys};
  const int64_t newest = a->past + first_query, end = ac_min(a->keys, newest + queries);
  return (KeyRange){a->window ? ac_max(0, ac_min(newest - a->window + 1, end - 1)) : 0, end};
}

static inline AcStrides flipped(AcStrides strides) {
  return (AcStrides){strides.column, strides.row};
}

static inline float mask_element(const AcAttention *a, const void *mask, int64_t offset) {
  if (a->bool_mask) return ((const uint8_t *)mask)[offset] ? 0 : -INFINITY;
  return ((const float *)mask)[offset];
}

// A vector for each column of a matrix of up to a vector each way, with zeros beyond it.
INLINE void load_columns(Vec square[AC_LANES], const float *from, AcStrides strides, int rows,
                         int columns) {
  if (strides.column != 1) {
    float copy[AC_LANES][AC_LANES] = {{0}};
    ac_copy_matrix(copy[0], (AcStrides){AC_LANES, 1}, from, flipped(strides), columns, rows);
    UNROLLED for (int n = 0; n < AC_LANES; n++) square[n] = vec_load(copy[n]);
    return;
  }
  if (rows == AC_LANES && columns == AC_LANES)
    UNROLLED for (int n = 0; n < AC_LANES; n++) square[n] = vec_load(from + n * strides.row);
  else
    UNROLLED for (int n = 0; n < AC_LANES; n++) {
      square[n] = n < rows ? vec_load_part(from + n * strides.row, columns) : (Vec){0};
    }
  vec_transpose(square);
}

// The reverse, which spoils the square.
INLINE void store_columns(float *to, AcStrides strides, Vec square[AC_LANES], int rows,
                          int columns) {
  if (strides.column != 1) {
    float copy[AC_LANES][AC_LANES];
    UNROLLED for (int n = 0; n < AC_LANES; n++) vec_store(copy[n], square[n]);
    ac_copy_matrix(to, flipped(strides), copy[0], (AcStrides){AC_LANES, 1}, columns, rows);
    return;
  }
  vec_transpose(square);
  UNROLLED for (int n = 0; n < AC_LANES; n++) {
    if (n < rows) vec_store_part(to + n * strides.row, square[n], columns);
  }
}

// The same for a mask of bytes, as what it adds to the scores.
static inline void load_bool_columns(Vec square[AC_LANES], const uint8_t *from, AcStrides strides,
                                     int rows, int columns) {
  UNROLLED for (int n = 0; n < AC_LANES; n++) {
    const uint8_t *row = from + ac_min(n, rows - 1) * strides.row;
    VecMask bytes = {0};
    if (strides.column == 1 && columns == AC_LANES)
      bytes = vec_load_bytes(row, AC_LANES);
    else
      for (int i = 0; i < columns; i++) bytes[i] = row[i * strides.column];
    square[n] = vec_select(bytes == 0, vec_splat(-INFINITY), (Vec){0});
  }
  vec_transpose(square);
}

// The head's own mask starts at `offset`.
static inline void add_mask(const AcAttention *a, const void *mask, int64_t offset,
                            ScoreBlock block, Vec *scores, int64_t step) {
  const AcStrides strides = a->mask;
  offset += block.first_query * strides.row + block.first_key * strides.column;
  for (int key = 0, count; key < block.keys; key += count) {
    const int64_t corner = offset + key * strides.column;
    count = (int)ac_min(AC_LANES, block.keys - key);
    if (strides.row == 0) {
      for (int n = 0; n < count; n++)
        scores[(key + n) * step] += mask_element(a, mask, corner + n * strides.column);
    } else if (a->bool_mask) {
      Vec terms[AC_LANES];
      load_bool_columns(terms, (const uint8_t *)mask + corner, strides, block.queries, count);
      for (int n = 0; n < count; n++) scores[(key + n) * step] += terms[n];
    } else {
      Vec square[AC_LANES];
      load_columns(square, (const float *)mask + corner, strides, block.queries, count);
      UNROLLED for (int n = 0; n < AC_LANES; n++) {
        if (n < count) scores[(key + n) * step] += square[n];
      }
    }
  }
}

INLINE Vec capped(Vec score, float cap) { return cap * vec_tanh(score * (1 / cap)); }

// Applies the cap and the masks, if any. The keys' scores are `step` vectors apart.
INLINE void mask_scores(const AcAttention *a, const void *mask, int64_t offset, ScoreBlock block,
                        Vec *scores, int64_t step) {
  if (a->cap > 0)
    for (int key = 0; key < block.keys; key++)
      scores[key * step] = capped(scores[key * step], a->cap);
  if (mask) add_mask(a, mask, offset, block, scores, step);
  if (!a->causal) return;
  int64_t diagonal = a->past + block.first_query - block.first_key;
  for (int64_t key = ac_max(0, diagonal + 1); key < block.keys; key++)
    scores[key * step] =
        vec_select(vec_lanes_below(key - diagonal), vec_splat(-INFINITY), scores[key * step]);
  if (!a->window) return;
  diagonal -= a->window;
  for (int64_t key = 0; key < ac_min(block.keys, diagonal + AC_LANES); key++)
    scores[key * step] =
        vec_select(vec_lanes_below(key - diagonal), scores[key * step], vec_splat(-INFINITY));
}

// exp(score - largest), and 0 below -87.6. Its error grows with the difference, as that of the
// score itself does, which makes it quicker than vec_exp.
INLINE Vec weight_of(Vec score, Vec largest) {
  const Vec log2_e = vec_splat(VEC_LOG2_E), x = vec_at_least(score - largest, vec_splat(-88));
  const Vec power = vec_fma(x, log2_e, vec_splat(AC_EXP_ROUNDER));
  const Vec rest = vec_fma(x, log2_e, AC_EXP_ROUNDER - power);
  return vec_exp2_near_zero(rest) * (Vec)((VecBits)power << 23);
}

#endif
