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

// What the mask adds, a key to a vector. The head's own starts at `offset`.
static inline void load_mask(const AcAttention *a, const void *mask, int64_t offset,
                             ScoreBlock block, Vec *out) {
  int queries = block.queries, keys = block.keys;
  int64_t corner = offset + block.first_query * a->mask.row + block.first_key * a->mask.column;
  if (a->mask.row == 0 || queries < AC_LANES)
    for (int key = 0; key < keys; key++)
      out[key] = vec_splat(mask_element(a, mask, corner + key * a->mask.column));
  if (a->mask.row == 0) return;

  AcStrides by_key = {AC_LANES, 1};
  if (!a->bool_mask) {
    ac_copy_matrix((float *)out, by_key, (const float *)mask + corner, flipped(a->mask), keys,
                   queries);
    return;
  }
  float rows[AC_LANES][KEY_BLOCK];
  for (int query = 0; query < queries; query++) {
    const uint8_t *row = (const uint8_t *)mask + corner + query * a->mask.row;
    for (int key = 0; key < keys; key++)
      rows[query][key] = row[key * a->mask.column] ? 0 : -INFINITY;
  }
  ac_copy_matrix((float *)out, by_key, rows[0], (AcStrides){1, KEY_BLOCK}, keys, queries);
}

INLINE Vec capped(Vec score, float cap) { return cap * vec_tanh(score * (1 / cap)); }

// Applies the cap and the masks, if any. The keys' scores are `step` vectors apart.
INLINE void mask_scores(const AcAttention *a, const void *mask, int64_t offset, ScoreBlock block,
                        Vec *scores, int64_t step) {
  if (a->cap > 0)
    for (int key = 0; key < block.keys; key++)
      scores[key * step] = capped(scores[key * step], a->cap);
  if (mask) {
    Vec terms[KEY_BLOCK];
    load_mask(a, mask, offset, block, terms);
    for (int key = 0; key < block.keys; key++) scores[key * step] += terms[key];
  }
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

INLINE Vec weight_of(Vec score, Vec largest) {
  return vec_exp_in_range(vec_at_least(score - largest, vec_splat(-88)));
}

#endif
