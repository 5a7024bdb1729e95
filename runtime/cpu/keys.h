// The rows of attention's K and V, which may be narrow, as floats.
#ifndef ARENAC_RUNTIME_CPU_KEYS_H
#define ARENAC_RUNTIME_CPU_KEYS_H

#include "runtime/cpu/attention.h"
#include "runtime/cpu/vector.h"

// One head's K or V.
typedef struct {
  const char *elements;
  const float *scales; // of codes; or NULL
  AcKeyType type;
  AcStrides strides;
  int64_t scale_stride, length;
} AcKeys;

typedef struct {
  AcKeys k, v;
} AcHead;

// The K and V of one item of the batch.
AcHead ac_attention_head(const AcAttention *attention, const AcAttentionOperands *operands,
                         int64_t item);

static inline int64_t ac_key_element_bytes(AcKeyType type) {
  return type == AC_KEYS_FLOAT32 ? 4 : type == AC_KEYS_INT8 ? 1 : 2;
}

static inline const void *ac_key_row(const AcKeys *keys, int64_t key) {
  return keys->elements + key * keys->strides.row * ac_key_element_bytes(keys->type);
}

// Adjacent elements, without their scale.
INLINE Vec ac_load_key_vector(const void *from, AcKeyType type) {
  if (type == AC_KEYS_FLOAT32) return vec_load(from);
  if (type == AC_KEYS_INT8) return vec_load_int8(from);
  return vec_load_halves(from, type == AC_KEYS_BFLOAT16);
}

// Writes `count` rows from `first` on, one after another, with zeros up to whole vectors.
void ac_widen_keys(float *to, const AcKeys *keys, int64_t first, int count);

#endif
