// Attention and its gradient against their definitions.
#include "tests/cpu/stored.h"

#include "runtime/abi/scalar.h"
#include "runtime/cpu/attention.h"

enum { MOST_KEYS = 160, MOST_COLUMNS = 80 };

typedef struct {
  AcAttention how;
  int64_t group; // of heads, which share a head of K and V
  Array q, k, v, mask;
} Attention;

static void find_weights(const Attention *a, int64_t head, int64_t query, double *weights) {
  double sum = 0;
  for (int64_t key = 0; key < a->how.keys; key++) {
    double score = 0;
    for (int64_t i = 0; i < a->how.depth; i++)
      score += (double)AT(a->q, head, query, i) * AT(a->k, head / a->group, key, i);
    score *= a->how.scale;
    if (a->how.cap > 0) score = a->how.cap * tanh(score / a->how.cap);
    score += OR_ZERO(a->mask, a->how.mask.row ? query : 0, key);
    const int64_t age = a->how.past + query - key;
    const bool seen = !a->how.causal || (age >= 0 && (!a->how.window || age < a->how.window));
    sum += weights[key] = seen ? exp(score) : 0;
  }
  for (int64_t key = 0; key < a->how.keys; key++)
    weights[key] = a->how.zero_nan && sum == 0 ? 0 : weights[key] / sum;
}

static void expect_attention_row(Trial *t, const Attention *a, Array y, int64_t head,
                                 int64_t query) {
  double weights[MOST_KEYS];
  find_weights(a, head, query, weights);
  for (int64_t i = 0; i < a->how.width; i++) {
    double mean = 0;
    for (int64_t key = 0; key < a->how.keys; key++)
      mean += weights[key] * AT(a->v, head / a->group, key, i);
    expect_near(t, AT(y, head, query, i), mean, a->how.depth);
  }
}

// Hides some keys from some queries, and every key from others. Returns the kernel's operand.
static const void *draw_mask(Trial *t, Attention *a) {
  int64_t rows = one_in(t, 2) ? 1 : a->how.queries;
  a->mask = array_random(t, DIMS(rows, a->how.keys), ANY_AXIS);
  a->how.mask = (AcStrides){rows > 1 ? a->mask.strides[0] : 0, a->mask.strides[1]};
  a->how.bool_mask = one_in(t, 2);
  uint8_t *bytes = (uint8_t *)array_blank(t, DIMS(a->mask.mapped_floats), ROW_MAJOR).data;
  EACH_INDEX(i, a->mask.dims) {
    float *element = array_at(&a->mask, i);
    bool hidden = one_in(t, 4) || i[0] % 7 == 3;
    *element = hidden ? -INFINITY : a->how.bool_mask ? 0 : *element;
    bytes[element - a->mask.data] = !hidden;
  }
  return a->how.bool_mask ? (const void *)bytes : a->mask.data;
}

static Attention draw_attention(Trial *t, int64_t queries, int64_t group) {
  int64_t key_heads = draw(t, 1, 3),
          keys = one_in(t, 2) ? draw(t, 1, MOST_KEYS) : draw_size(t, MOST_KEYS);
  int64_t depth = draw_size(t, MOST_COLUMNS),
          width = one_in(t, 2) ? depth : draw_size(t, MOST_COLUMNS);
  Attention a = {{queries, keys, depth, width, 0.5f}, group};
  a.how.causal = one_in(t, 2);
  a.how.zero_nan = one_in(t, 2);
  a.q = array_random(t, DIMS(key_heads * group, queries, depth), ANY_AXIS);
  a.k = array_random(t, DIMS(key_heads, keys, depth), vary(t, 0, 1) ? 2 : ANY_AXIS);
  a.v = array_random(t, DIMS(key_heads, keys, width), vary(t, 0, 1) ? 2 : ANY_AXIS);
  return a;
}

typedef struct {
  const void *elements;
  Array scales;
} Keys;

// Leaves in `numbers` what the stored elements stand for.
static Keys store_keys(Trial *t, Array numbers, AcKeyType type) {
  if (type == AC_KEYS_FLOAT32) return (Keys){numbers.data};
  if (type != AC_KEYS_INT8)
    return (Keys){
        store(t, numbers, type == AC_KEYS_FLOAT16 ? ARENAC_FLOAT16 : ARENAC_BFLOAT16).data};
  const Keys keys = {store(t, array_fill_between(t, numbers, -128, 127), ARENAC_INT8).data,
                     array_random(t, DIMS(numbers.dims[0], numbers.dims[1]), ANY_AXIS)};
  EACH_INDEX(i, keys.scales.dims) AT(keys.scales, i[0], i[1]) /= 128;
  EACH_INDEX(i, numbers.dims) * array_at(&numbers, i) *= AT(keys.scales, i[0], i[1]);
  return keys;
}

static void *workspace_for(Trial *t, AcAttention *how) {
  how->span = (int)vary(t, 1, AC_QUERY_SPAN / AC_LANES) * AC_LANES;
  const bool is_narrow = how->k_type != AC_KEYS_FLOAT32 || how->v_type != AC_KEYS_FLOAT32;
  const int64_t floats =
      how->few_rows && ac_attention_is_few(how->queries, how->keys, AC_LANES)
          ? ac_attention_few_room(how->few_rows, how->few_threads, how->depth, how->width, AC_LANES)
          : how->threads *
                ac_attention_span_room(how->span, how->depth, how->width, is_narrow, AC_LANES);
  return array_blank(t, DIMS(floats), ROW_MAJOR).data;
}

static void try_attention(Trial *t, int64_t queries) {
  Attention a = draw_attention(t, queries, one_in(t, 2) ? 1 : draw(t, 2, queries > 8 ? 2 : 5));
  AcAttention *how = &a.how;
  const void *mask = one_in(t, 3) ? NULL : draw_mask(t, &a);
  if (how->causal && !one_in(t, 3)) how->past = draw(t, 0, how->keys);
  if (how->causal && one_in(t, 2)) how->window = draw(t, 1, how->keys);
  if (one_in(t, 4)) how->cap = 1.5f;
  if (one_in(t, 2)) {
    how->k_type = (AcKeyType)draw(t, AC_KEYS_FLOAT32, AC_KEYS_INT8);
    how->v_type = (AcKeyType)draw(t, AC_KEYS_FLOAT32, AC_KEYS_INT8);
  }
  const Keys k = store_keys(t, a.k, how->k_type), v = store_keys(t, a.v, how->v_type);
  const int64_t heads = a.q.dims[0], key_heads = a.k.dims[0];
  const bool in_place = how->width == how->depth && vary(t, 0, 1);
  const Array y = in_place ? array_copy(t, a.q, ANY_AXIS)
                           : array_blank(t, DIMS(heads, queries, how->width), ANY_AXIS);
  const Array q = in_place ? y : a.q;
  how->y = strides_from(y, 1), how->q = strides_from(q, 1);
  how->k = strides_from(a.k, 1), how->v = strides_from(a.v, 1);
  how->k_scales = k.scales.strides[1], how->v_scales = v.scales.strides[1];
  how->batch =
      (AcBatch){2,
                {{key_heads,
                  {a.group * y.strides[0], a.group * q.strides[0], a.k.strides[0], a.v.strides[0]}},
                 {a.group, {y.strides[0], q.strides[0]}}}};
  how->scale_batch =
      (AcBatch){2, {{key_heads, {k.scales.strides[0], v.scales.strides[0]}}, {a.group}}};
  how->threads = (int)vary(t, 1, 4);
  how->few_rows = (int)vary(t, 1, AC_FEW_ROWS), how->few_threads = (int)vary(t, 1, 4);
  ac_attention(t->run, how,
               &(AcAttentionOperands){y.data, q.data, k.elements, v.elements, mask, k.scales.data,
                                      v.scales.data, workspace_for(t, how)});
  EACH_INDEX(i, DIMS(heads, queries)) expect_attention_row(t, &a, y, i[0], i[1]);
}

void attention_trial(Trial *t) { try_attention(t, draw_size(t, 150)); }
void cached_attention_trial(Trial *t) { try_attention(t, draw(t, 1, AC_LANES / 2)); }

static void expect_head_gradients(Trial *t, const Attention *a, int64_t head, Array dy, Array dq,
                                  Array dk, Array dv) {
  const AcAttention *how = &a->how;
  double by_k[MOST_KEYS][MOST_COLUMNS] = {{0}}, by_v[MOST_KEYS][MOST_COLUMNS] = {{0}};
  for (int64_t query = 0; query < how->queries; query++) {
    double weights[MOST_KEYS], by_weights[MOST_KEYS] = {0}, by_q[MOST_COLUMNS] = {0}, mean = 0;
    const float *g = &AT(dy, head, query), *q = &AT(a->q, head, query);
    find_weights(a, head, query, weights);
    for (int64_t key = 0; key < how->keys; key++) {
      const float *v = &AT(a->v, head, key);
      for (int64_t i = 0; i < how->width; i++) {
        by_weights[key] += (double)g[i * dy.strides[2]] * v[i * a->v.strides[2]];
        by_v[key][i] += weights[key] * g[i * dy.strides[2]];
      }
      mean += weights[key] * by_weights[key];
    }
    for (int64_t key = 0; key < how->keys; key++) {
      const double by_score = weights[key] * (by_weights[key] - mean) * how->scale;
      const float *k = &AT(a->k, head, key);
      for (int64_t i = 0; i < how->depth; i++) {
        by_q[i] += by_score * k[i * a->k.strides[2]];
        by_k[key][i] += by_score * q[i * a->q.strides[2]];
      }
    }
    for (int64_t i = 0; i < how->depth; i++)
      expect_near(t, AT(dq, head, query, i), by_q[i], how->keys + how->width);
  }
  EACH_INDEX(i, DIMS(how->keys, how->depth))
  expect_near(t, AT(dk, head, i[0], i[1]), by_k[i[0]][i[1]], how->queries + how->width);
  EACH_INDEX(i, DIMS(how->keys, how->width))
  expect_near(t, AT(dv, head, i[0], i[1]), by_v[i[0]][i[1]], how->queries);
}

void attention_gradient_trial(Trial *t) {
  Attention a = draw_attention(t, draw_size(t, 150), 1);
  const void *mask = one_in(t, 3) ? NULL : draw_mask(t, &a);
  a.how.zero_nan |= mask != NULL; // which keys a NaN reaches is not defined
  const int64_t heads = a.q.dims[0];
  Array dy = array_random(t, DIMS(heads, a.how.queries, a.how.width), ANY_AXIS);
  bool in_place = a.how.width == a.how.depth && vary(t, 0, 1);
  Array dq = in_place ? array_copy(t, dy, 2) : array_blank(t, a.q.dims, 2), g = in_place ? dq : dy;
  Array dk = array_blank(t, a.k.dims, 2), dv = array_blank(t, a.v.dims, 2);
  a.how.y = strides_from(g, 1), a.how.q = strides_from(a.q, 1);
  a.how.k = strides_from(a.k, 1), a.how.v = strides_from(a.v, 1);
  a.how.batch =
      (AcBatch){1, {{heads, {g.strides[0], a.q.strides[0], a.k.strides[0], a.v.strides[0]}}}};
  a.how.threads = (int)vary(t, 1, 4);
  AcAttentionGradient how = {a.how,
                             dq.strides[1],
                             dk.strides[1],
                             dv.strides[1],
                             {1, {{heads, {dq.strides[0], dk.strides[0], dv.strides[0]}}}}};
  int64_t room = ac_attention_gradient_room(a.how.queries, a.how.keys, a.how.depth, a.how.width);
  ac_attention_gradient(t->run, &how, dq.data, dk.data, dv.data, a.q.data, a.k.data, a.v.data, mask,
                        g.data, array_blank(t, DIMS(a.how.threads * room), ROW_MAJOR).data);
  for (int64_t head = 0; head < heads; head++) expect_head_gradients(t, &a, head, dy, dq, dk, dv);
}
