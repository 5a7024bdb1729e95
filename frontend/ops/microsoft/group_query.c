// GroupQueryAttention: causal attention that adds its keys and values to a cache.
//
// The cache either grows by the new rows, or is a buffer with room for them. seqlens_k says where
// each sample's rows end. A single sample's place is a size, which attention takes as its `past`.
// Several samples each have their own, and need a mask.
//
// sliding_window_cache lets a full buffer drop its oldest rows. Here none is dropped, and the run
// is refused.
#include "frontend/ops/heads.h"

#include <math.h>

enum {
  Q,
  K,
  V,
  PAST_KEY,
  PAST_VALUE,
  LAST_KEYS,
  TOTAL,
  COSINES,
  SINES,
  POSITIONS,
  BIAS,
  SINK,
  KEY_SCALE,
  VALUE_SCALE,
  QUERY_NORM,
  KEY_NORM,
  SLOTS
};
enum { PARTS = V + 1, OUTPUT_SCORES = 3 };

static void refuse_unsupported(Call *call) {
  if (has_input(call, KEY_SCALE) || has_input(call, VALUE_SCALE))
    fail(call->cx, "a quantised cache, with k_scale and v_scale, is not supported");
  if (wants_output(call, OUTPUT_SCORES)) fail(call->cx, "the output output_qk is not supported");
}

// Each as [B, heads, S, D]. Without a key, the query holds the heads of all three.
static void read_parts(Call *call, Value *parts[PARTS]) {
  static const char *const names[] = {"query", "key", "value"};
  const int64_t heads = attribute_count(call, "num_heads");
  const int64_t groups = attribute_count(call, "kv_num_heads");
  Value *query = ranked_input(call, Q, names[Q], 3, 3);
  if (!has_input(call, K) && !has_input(call, V)) {
    Value *all = heads_split(call, query, heads + 2 * groups, "num_heads + 2 * kv_num_heads");
    parts[Q] = build_narrow(call->b, all, 1, 0, heads);
    parts[K] = build_narrow(call->b, all, 1, heads, groups);
    parts[V] = build_narrow(call->b, all, 1, heads + groups, groups);
    return;
  }
  parts[Q] = heads_split(call, query, heads, "num_heads");
  const Shape shape = shape_with(query->shape, 2, extent_mul(groups, extent_of(parts[Q], 3)));
  for (int part = K; part <= V; part++) {
    Value *x = require_type(call->cx, names[part], input(call, part), 1U << query->type);
    parts[part] =
        heads_split(call, conform_shape(call, names[part], x, shape), groups, "kv_num_heads");
  }
}

static void normalize_heads(Call *call, Value *parts[PARTS]) {
  const NormalizeAttributes how = {.first_axis = 3,
                                   .epsilon = attribute_float(call, "qk_norm_epsilon", 1e-6)};
  for (int part = Q; part <= K; part++) {
    Value *weight =
        optional_operand(call, QUERY_NORM + part, part == Q ? "q_norm_weight" : "k_norm_weight",
                         parts[Q]->type, SHAPE(extent_of(parts[Q], 3)));
    if (weight) parts[part] = build_normalize(call->b, how, parts[part], weight, NULL);
  }
}

// Where the new rows go

typedef struct {
  bool grows;
  Extent room;  // the past's rows
  Extent keys;  // the rows that attention reads
  Extent start; // of the new rows, if there is one sample
  Value *rows;  // or else [B, S], the position of each
} Place;

static void check_all(Builder *b, Value *conditions, const char *message) {
  build_check(b, build_reduce(b, OP_MIN, flattened(b, conditions), axes_between(0, 1)), message);
}

static Value *given_total(Call *call) {
  const char *name = "total_sequence_length";
  require_type(call->cx, name, input(call, TOTAL), TYPES_INTEGER);
  return build_cast(call->b, required_scalar(call, TOTAL, name), TYPE_I64);
}

// ONNX Runtime decides this in each run, by whether the total passes the past's extent. Where that
// is not known, a past that varies grows, and a fixed one is a buffer.
static bool cache_grows(Call *call, Extent room) {
  Value *given = given_total(call);
  Extent total;
  if (room == 0) return true;
  if (input_is_formula(call, TOTAL, &total))
    return extent_varies(room) ? !extent_at_most(total, room) : extent_below(room, total);
  return extent_varies(room) ||
         known_flag_or(call, less(call->b, size_value(call->b, room), given), false);
}

// Returns how many rows may be in use, with the new ones.
static Extent read_total(Call *call, const Place *place, Extent count) {
  Builder *b = call->b;
  const char *rule =
      place->grows ? "total_sequence_length must be the length of the past plus that of the query"
                   : "the cache is full: total_sequence_length is more than the past has room for";
  const Extent most = place->grows ? extent_add(place->room, count) : place->room;
  Extent total;
  if (!input_is_formula(call, TOTAL, &total)) {
    build_check(b, (place->grows ? equal : at_most)(b, given_total(call), size_value(b, most)),
                rule);
    return most;
  }
  if (place->grows) {
    build_require_equal(b, total, most, "%s", rule);
    return most;
  }
  build_require_at_most(b, total, most, "%s", rule);
  return extent_min(total, most);
}

// [B, 1]. A first prompt may be padded on the right, and then is longer than its sample.
static Value *read_starts(Call *call, Extent batch, Extent count) {
  Builder *b = call->b;
  Value *last = flattened(b, index_input(call, LAST_KEYS, "seqlens_k"));
  last = build_cast(b, conform_shape(call, "seqlens_k", last, SHAPE(batch)), TYPE_I64);
  Value *starts = sub(b, last, size_value(b, extent_sub(count, 1)));
  return build_unsqueeze(b, build_with_number(b, OP_MAX, starts, 0), 1);
}

static Place read_place(Call *call, Extent batch, Extent count) {
  Builder *b = call->b;
  Place place = {0};
  if (has_input(call, PAST_KEY) || has_input(call, PAST_VALUE))
    place.room = extent_of(ranked_input(call, PAST_KEY, "past_key", 4, 4), 2);
  place.grows = cache_grows(call, place.room);
  place.keys = read_total(call, &place, count);
  Value *starts = read_starts(call, batch, count);
  if (place.grows && (batch == 1 || place.room == 0)) {
    check_all(
        b, equal(b, starts, size_value(b, place.room)),
        "seqlens_k + 1 must be total_sequence_length: the attention mask of a single sample cannot have zeros");
    place.start = place.room;
    return place;
  }
  const char *full = "the cache is full: seqlens_k + 1 is more than it has rows";
  if (!place.grows) build_require_at_most(b, count, place.keys, "%s", full);
  const Extent latest = extent_max(extent_sub(place.keys, count), 0);
  check_all(b, at_most(b, starts, size_value(b, latest)), full);
  starts = build_binary(b, OP_MIN, starts, size_value(b, latest));
  if (batch != 1) {
    place.rows = add(b, starts, build_iota(b, 2, 1, count));
    return place;
  }
  place.start = measured_extent(call, 0, build_reshape(b, starts, SCALAR_SHAPE), 0, latest);
  place.keys = extent_add(place.start, count);
  return place;
}

static Value *scattered(Builder *b, Value *cache, const Place *place, Value *fresh) {
  if (!place->rows) {
    Value *rows = add(b, build_iota(b, 1, 0, extent_of(fresh, 2)), size_value(b, place->start));
    return build_scatter(b, OP_NONE, cache, 2, VALUES(rows), fresh);
  }
  Values indices =
      VALUES(build_iota(b, 3, 0, extent_of(fresh, 0)), build_iota(b, 3, 1, extent_of(fresh, 1)),
             build_unsqueeze(b, place->rows, 1));
  return build_scatter(b, OP_NONE, cache, 0, indices, fresh);
}

// Sets the present keys or values, and returns those to attend to.
static Value *cached(Call *call, int part, const Place *place, Value *fresh) {
  Builder *b = call->b;
  Value *cache = fresh;
  if (has_input(call, PAST_KEY)) {
    const char *name = part == K ? "past_key" : "past_value";
    cache = require_type(call->cx, name, input(call, PAST_KEY + part - K), 1U << fresh->type);
    cache = conform_shape(call, name, cache, shape_with(fresh->shape, 2, place->room));
    if (place->grows) cache = build_concat(b, VALUES(cache, fresh), 2);
    if (!place->grows || place->rows) cache = scattered(b, cache, place, fresh);
  }
  set_output(call, part, cache);
  return build_narrow(b, cache, 2, 0, place->keys);
}

// Rotation

// [B or 1, S], or NULL where they count on from the place's start.
static Value *read_positions(Call *call, const Place *place, Shape tokens) {
  if (!has_input(call, POSITIONS)) return place->rows;
  return conform_shape(call, "position_ids", index_input(call, POSITIONS, "position_ids"), tokens);
}

static Value *angles_at(Call *call, int slot, const Place *place, const Value *q) {
  Builder *b = call->b;
  const char *name = slot == COSINES ? "cos_cache" : "sin_cache";
  Value *table = require_type(call->cx, name, ranked_input(call, slot, name, 2, 2), TYPES_FLOAT);
  const int64_t pairs =
      require_fixed(call->cx, "the width of cos_cache", extent_of(input(call, COSINES), -1));
  require_range(call->cx, "the width of cos_cache", pairs, 1, shape_number(&q->shape, 3) / 2);
  table = conform_shape(call, name, table, shape_with(table->shape, 1, pairs));
  table = require_type(call->cx, name, table, 1U << q->type);
  const Extent count = extent_of(q, 2), length = extent_of(table, 0);
  Value *positions = read_positions(call, place, SHAPE(extent_of(q, 0), count));
  if (!has_input(call, POSITIONS)) // only the rows that a run can reach are kept
    table = build_narrow(b, table, 0, 0, extent_min(length, extent_largest(place->keys)));
  if (positions) return take(b, table, 0, positions);
  build_require_at_most(b, place->keys, length, "%s has too few rows for the sequence", name);
  return build_unsqueeze(b, build_narrow(b, table, 0, place->start, count), 0);
}

static void rotate(Call *call, const Place *place, Value *parts[PARTS]) {
  Value *cosine = angles_at(call, COSINES, place, parts[Q]);
  Value *sine = angles_at(call, SINES, place, parts[Q]);
  const bool interleaved = attribute_flag(call, "rotary_interleaved", false);
  for (int part = Q; part <= K; part++)
    parts[part] = heads_rotated(call->b, parts[part], cosine, sine, interleaved);
}

// Attention

// It may have columns for the whole of a buffer.
static Value *read_bias(Call *call, const Heads *heads) {
  if (!has_input(call, BIAS)) return NULL;
  const char *name = "attention_bias";
  const Shape scores = scores_shape(heads);
  Value *bias =
      require_type(call->cx, name, ranked_input(call, BIAS, name, 4, 4), 1U << heads->q->type);
  build_require_at_most(call->b, scores.dims[3], extent_of(bias, 3),
                        "%s has fewer columns than there are keys", name);
  return conform_broadcast(call, name, build_narrow(call->b, bias, 3, 0, scores.dims[3]), scores);
}

static Value *read_sink(Call *call, const Value *q) {
  Value *sink = optional_operand(call, SINK, "head_sink", q->type, SHAPE(extent_of(q, 1)));
  if (sink) return placed_at(call->b, sink, 0, 3);
  return attribute_int(call, "smooth_softmax", 0) == 1 ? like(call->b, q, 0) : NULL;
}

static void hide_later_keys(Call *call, const Place *place, Heads *heads) {
  Builder *b = call->b;
  const int64_t size = attribute_within(call, "local_window_size", -1, -1, MAX_PARAMETER);
  if (size == 0) fail(call->cx, "local_window_size must be positive, or -1 for no window");
  const int64_t window = max_i64(size, 0);
  if (place->rows) {
    Value *newest = build_unsqueeze(b, build_unsqueeze(b, place->rows, 1), 3);
    heads->mask = mask_restricted(b, heads->mask, causal_mask(b, newest, place->keys, window));
  } else {
    heads->how.causal = true;
    heads->how.window = window;
    heads->past = place->start;
  }
}

static void import_group_query_attention(Call *call) {
  refuse_unsupported(call);
  Value *parts[PARTS];
  read_parts(call, parts);
  normalize_heads(call, parts);
  const Place place = read_place(call, extent_of(parts[Q], 0), extent_of(parts[Q], 2));
  if (attribute_flag(call, "do_rotary", false)) rotate(call, &place, parts);
  Value *keys = cached(call, K, &place, parts[K]);
  Heads heads = heads_of(call, parts[Q], keys, cached(call, V, &place, parts[V]));
  const double scale = attribute_float(call, "scale", 0);
  if (scale != 0) heads.how.scale = scale;
  heads.how.cap = fmax(attribute_float(call, "softcap", 0), 0);
  heads.mask = read_bias(call, &heads);
  heads.sink = read_sink(call, heads.q);
  hide_later_keys(call, &place, &heads);
  set_output(call, 0, heads_joined(call->b, attend(call->b, heads).y));
}

const Operator microsoft_group_query_operators[] = {
    {"GroupQueryAttention", 1, 7, SLOTS, TYPES_FLOAT, import_group_query_attention},
    {0},
};
