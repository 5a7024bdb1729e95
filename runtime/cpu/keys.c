#include "runtime/cpu/keys.h"

enum { K = 2, V }; // among the operands of the batch
enum { K_SCALES, V_SCALES };

AcHead ac_attention_head(const AcAttention *a, const AcAttentionOperands *operands, int64_t item) {
  const AcOffsets at = ac_batch_locate(&a->batch, item);
  const AcOffsets scales_at = ac_batch_locate(&a->scale_batch, item);
  const char *k = operands->k, *v = operands->v;
  return (AcHead){
      {k + at.of[K] * ac_key_element_bytes(a->k_type),
       ac_optional(operands->k_scales, scales_at.of[K_SCALES]), a->k_type, a->k, a->k_scales,
       a->depth},
      {v + at.of[V] * ac_key_element_bytes(a->v_type),
       ac_optional(operands->v_scales, scales_at.of[V_SCALES]), a->v_type, a->v, a->v_scales,
       a->width},
  };
}

INLINE Vec load_apart(const char *from, int64_t stride, int64_t count, AcKeyType type) {
  const int64_t bytes = ac_key_element_bytes(type);
  Vec gathered = {0};
  for (int64_t i = 0; i < count; i++)
    memcpy((char *)&gathered + i * bytes, from + i * stride * bytes, (size_t)bytes);
  return ac_load_key_vector(&gathered, type);
}

INLINE void widen(float *to, AcKeys keys, int64_t first, int count, AcKeyType type) {
  const int64_t bytes = ac_key_element_bytes(type), step = keys.strides.column;
  const int64_t adjacent = step == 1 ? keys.length - keys.length % AC_LANES : 0;
  for (int64_t key = first; key < first + count; key++) {
    const char *row = keys.elements + key * keys.strides.row * bytes;
    const float scale =
        type == AC_KEYS_INT8 && keys.scales ? keys.scales[key * keys.scale_stride] : 1;
    int64_t i = 0;
    for (; i < adjacent; i += AC_LANES, to += AC_LANES)
      vec_store(to, ac_load_key_vector(row + i * bytes, type) * scale);
    for (; i < keys.length; i += AC_LANES, to += AC_LANES)
      vec_store(to,
                load_apart(row + i * step * bytes, step, ac_min(AC_LANES, keys.length - i), type) *
                    scale);
  }
}

void ac_widen_keys(float *to, const AcKeys *keys, int64_t first, int count) {
  switch (keys->type) {
  case AC_KEYS_FLOAT32: widen(to, *keys, first, count, AC_KEYS_FLOAT32); break;
  case AC_KEYS_FLOAT16: widen(to, *keys, first, count, AC_KEYS_FLOAT16); break;
  case AC_KEYS_BFLOAT16: widen(to, *keys, first, count, AC_KEYS_BFLOAT16); break;
  case AC_KEYS_INT8: widen(to, *keys, first, count, AC_KEYS_INT8); break;
  }
}
