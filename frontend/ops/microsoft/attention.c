// Attention and QAttention, which project their input themselves, and MultiHeadAttention.
#include "frontend/ops/heads.h"
#include "frontend/ops/onnx/quantize.h"

#include <float.h>
#include <math.h>

enum { Q, K, V, PARTS };

// Masks

static Value *per_sentence(Builder *b, Value *list, Extent first, Extent batch) {
  return placed_at(b, build_cast(b, build_narrow(b, list, 0, first, batch), TYPE_I64), 0, 4);
}

// A list starts with where each sentence's keys end. One of 2 * B goes on with where they start,
// and one of 3 * B + 2 with offsets that say nothing more.
static Value *kept_by_positions(Call *call, const char *name, Value *list, Shape scores) {
  Builder *b = call->b;
  const Extent batch = scores.dims[0], length = extent_of(list, 0);
  const bool has_starts = extent_same(length, extent_mul(batch, 2));
  if (!has_starts && !extent_same(length, extent_mul_add(batch, 3, 2)))
    list = conform_shape(call, name, list, SHAPE(batch));
  Value *key = build_iota(b, 4, 3, scores.dims[3]);
  Value *kept = less(b, key, per_sentence(b, list, 0, batch));
  return has_starts ? both(b, kept, at_most(b, per_sentence(b, list, batch, batch), key)) : kept;
}

// A mask of rank 4 covers the longest sequence, and the queries take their rows of it.
static Value *kept_by_flags(Call *call, const char *name, Value *flags, const Heads *heads) {
  Builder *b = call->b;
  const Shape scores = scores_shape(heads);
  const Extent batch = scores.dims[0], queries = scores.dims[2], keys = scores.dims[3];
  if (rank_of(flags) == 2) {
    flags = build_unsqueeze(b, conform_broadcast(call, name, flags, SHAPE(batch, keys)), 1);
  } else if (rank_of(flags) == 3) {
    flags = conform_shape(call, name, flags, SHAPE(batch, queries, keys));
  } else {
    const Extent longest = extent_of(flags, 3);
    flags =
        build_pick(b, conform_shape(call, name, flags, SHAPE(batch, 1, longest, longest)), 1, 0);
    require_extent(call, "the number of keys", keys, 0, longest);
    flags = build_narrow(b, build_narrow(b, flags, 1, heads->past, queries), 2, 0, keys);
  }
  return less(b, like(b, flags, 0), build_unsqueeze(b, flags, 1));
}

// It stays finite in a half-precision type, or a sentence of nothing but padding would give NaN.
static double read_penalty(Call *call, DType type) {
  const double LARGEST_F16 = 65504, LARGEST_BF16 = 0x1.fep127;
  const double largest = type == TYPE_F16    ? LARGEST_F16
                         : type == TYPE_BF16 ? LARGEST_BF16
                                             : FLT_MAX;
  return fmax(attribute_float(call, "mask_filter_value", -10000), -largest);
}

// What a padding mask adds to the scores, or NULL. It has one row for all queries where it can.
static Value *read_padding(Call *call, int slot, const char *name, const Heads *heads) {
  if (!has_input(call, slot)) return NULL;
  Value *mask = require_rank(call->cx, name, index_input(call, slot, name), 1, 4);
  if (rank_of(mask) == 2 && extent_of(mask, 1) == 1) return NULL; // it treats all keys alike
  Value *kept = rank_of(mask) == 1 ? kept_by_positions(call, name, mask, scores_shape(heads))
                                   : kept_by_flags(call, name, mask, heads);
  Builder *b = call->b;
  return choose(b, kept, like(b, heads->q, 0),
                like(b, heads->q, read_penalty(call, heads->q->type)));
}

static Value *with_bias(Call *call, int slot, Value *padding, const Heads *heads) {
  if (!has_input(call, slot)) return padding;
  const char *name = "attention_bias";
  Value *bias =
      require_type(call->cx, name, ranked_input(call, slot, name, 4, 4), 1U << heads->q->type);
  return accumulate(call->b, padding, conform_broadcast(call, name, bias, scores_shape(heads)));
}

// The past

// The keys or the values to attend to, and what the next run is given of them.
typedef struct {
  Value *all, *present;
  Extent past;
} History;

// Given an input at `length_slot`, the past is a buffer that is filled only so far, and the present
// is that buffer with the new rows in it.
static History after_past(Call *call, Value *past, Value *fresh, int length_slot) {
  Builder *b = call->b;
  if (!past) return (History){fresh, fresh};
  const Extent room = extent_of(past, 2), count = extent_of(fresh, 2);
  require_type(call->cx, "the past", past, 1U << fresh->type);
  past = conform_shape(call, "the past", past, shape_with(fresh->shape, 2, room));
  if (!has_input(call, length_slot)) {
    Value *all = build_concat(b, VALUES(past, fresh), 2);
    return (History){all, all, room};
  }
  const Extent filled =
      extent_input(call, length_slot, "past_sequence_length", 0, extent_sub(room, count));
  Value *rows = add(b, build_iota(b, 1, 0, count), size_value(b, filled));
  Value *present = build_scatter(b, OP_NONE, past, 2, VALUES(rows), fresh);
  return (History){build_narrow(b, present, 2, 0, extent_add(filled, count)), present, filled};
}

// What the three operators do alike

static Value *by_head(Call *call, Value *x) {
  return heads_split(call, x, attribute_count(call, "num_heads"), "num_heads");
}

static Heads read_heads(Call *call, Value *q, History keys, History values) {
  Heads heads = heads_of(call, q, keys.all, values.all);
  const double scale = attribute_float(call, "scale", 0);
  if (scale != 0) heads.how.scale = scale;
  heads.how.causal = attribute_flag(call, "unidirectional", false);
  heads.past = keys.past;
  return heads;
}

// The columns of one part, where the queries', the keys' and the values' lie side by side. What is
// NULL, or one number for them all, stays as it is.
static Value *columns_of(Builder *b, Value *packed, const int64_t widths[PARTS], int part) {
  if (!packed || rank_of(packed) == 0) return packed;
  return build_narrow(b, packed, rank_of(packed) - 1, part * widths[Q], widths[part]);
}

// Attention and QAttention

enum { SLOT_X, SLOT_WEIGHTS, SLOT_BIAS };

typedef struct {
  Value *x, *weights, *bias;
  int64_t widths[PARTS];
} Projection;

static Projection read_projection(Call *call, DType type) {
  Context *cx = call->cx;
  Projection p = {ranked_input(call, SLOT_X, "input", 3, 3)};
  p.weights = ranked_input(call, SLOT_WEIGHTS, "weights", 2, 2);
  const int64_t columns = require_fixed(cx, "the width of weights", extent_of(p.weights, 1));
  const Ints stated = attribute_ints(call, "qkv_hidden_sizes");
  if (stated.count) require_count(cx, "qkv_hidden_sizes", stated.count, PARTS);
  for (int part = Q; part < PARTS; part++)
    p.widths[part] = stated.count
                         ? require_range(cx, "qkv_hidden_sizes", stated.items[part], 1, columns)
                         : columns / PARTS;
  if (p.widths[Q] != p.widths[K] || p.widths[Q] + p.widths[K] + p.widths[V] != columns)
    fail(cx, "weights of shape %s do not split into queries and keys of one width, and values",
         shape_text(cx, p.weights->shape));
  p.x = conform_shape(call, "input", p.x, shape_with(p.x->shape, 2, extent_of(p.weights, 0)));
  p.bias = optional_operand(call, SLOT_BIAS, "bias", type, SHAPE(columns));
  return p;
}

// The slots of the inputs that follow the projection's. One that the operator lacks is negative.
typedef struct {
  int mask, past, bias, past_length;
} Extras;

// Here the past and the present each hold the keys and then the values, along a first axis of 2.
static void attend_to_self(Call *call, Value *const parts[PARTS], Extras at) {
  Builder *b = call->b;
  if (attribute_flag(call, "do_rotary", false))
    fail(call->cx, "do_rotary is not supported; use RotaryEmbedding and MultiHeadAttention");
  Value *past = has_input(call, at.past) ? ranked_input(call, at.past, "past", 5, 5) : NULL;
  if (past) past = conform_shape(call, "past", past, shape_with(past->shape, 0, 2));
  const bool shares_buffer = attribute_flag(call, "past_present_share_buffer", false);
  if (shares_buffer && past && !has_input(call, at.past_length))
    fail(call->cx, "past_present_share_buffer needs the input past_sequence_length");
  History seen[PARTS];
  for (int part = K; part <= V; part++)
    seen[part] = after_past(call, past ? build_pick(b, past, 0, part - K) : NULL,
                            by_head(call, parts[part]), shares_buffer ? at.past_length : -1);
  Heads heads = read_heads(call, by_head(call, parts[Q]), seen[K], seen[V]);
  heads.mask = with_bias(call, at.bias, read_padding(call, at.mask, "mask_index", &heads), &heads);
  set_output(call, 0, heads_joined(b, attend(b, heads).y));
  if (wants_output(call, 1))
    set_output(call, 1, build_stack(b, VALUES(seen[K].present, seen[V].present), 0));
}

// Three products, as the model had before it was fused, so that each result can die by itself.
static void import_attention(Call *call) {
  Builder *b = call->b;
  const Projection p = read_projection(call, input(call, SLOT_X)->type);
  Value *parts[PARTS];
  for (int part = Q; part < PARTS; part++) {
    parts[part] = build_matmul(b, p.x, columns_of(b, p.weights, p.widths, part));
    if (p.bias) parts[part] = add(b, parts[part], columns_of(b, p.bias, p.widths, part));
  }
  attend_to_self(call, parts, (Extras){.mask = 3, .past = 4, .bias = 5, .past_length = 6});
}

static void import_quantized_attention(Call *call) {
  static const Slots INPUT = {SLOT_X, 3, 6}, WEIGHTS = {SLOT_WEIGHTS, 4, 7};
  Builder *b = call->b;
  const DType type = input(call, INPUT.scale)->type;
  const Projection p = read_projection(call, type);
  const Quantity x = left_factor(call, p.x, INPUT), all = right_factor(call, p.weights, WEIGHTS);
  Value *parts[PARTS];
  for (int part = Q; part < PARTS; part++) {
    const Quantity w = {columns_of(b, all.codes, p.widths, part),
                        columns_of(b, all.scale, p.widths, part),
                        columns_of(b, all.zero, p.widths, part)};
    Value *bias = columns_of(b, p.bias, p.widths, part);
    parts[part] = build_cast(b, dequantized_product(call, x, w, bias), type);
  }
  attend_to_self(call, parts, (Extras){.mask = 5, .past = 8, .bias = -1, .past_length = -1});
}

// MultiHeadAttention

enum { BIAS = PARTS, PADDING, SCORE_BIAS, PAST_KEY, PAST_VALUE, PAST_LENGTH, BEAMS };
enum { OUTPUT_SCORES = 3 };

// One of the `count` parts of [B, S, heads, count, D], as [B, S, heads * D].
static Value *unpacked_part(Call *call, int slot, int count, int index) {
  Value *x = input(call, slot);
  const Shape shape =
      shape_with(shape_with(x->shape, 2, attribute_count(call, "num_heads")), 3, count);
  x = build_pick(call->b, conform_shape(call, slot == Q ? "query" : "key", x, shape), 3, index);
  return build_reshape(call->b, x, SHAPE(shape.dims[0], shape.dims[1], extent_between(x, 2, 4)));
}

// Of rank 3, or else of rank 4 for keys and values that are already split into heads.
static Value *read_part(Call *call, int part) {
  static const char *const names[] = {"query", "key", "value"};
  const int source = rank_of(input(call, Q)) == 5                ? Q
                     : rank_of(input(call, K)) == 5 && part != Q ? K
                                                                 : -1;
  if (source < 0) return ranked_input(call, part, names[part], 3, part == Q ? 3 : 4);
  if (part != source && has_input(call, part))
    fail(call->cx, "%s is given, though it is packed into %s", names[part], names[source]);
  return unpacked_part(call, source, PARTS - source, part - source);
}

// Keys and values that are split into heads come from an earlier run, and have their bias.
static void read_parts(Call *call, Value *parts[PARTS]) {
  int64_t widths[PARTS];
  for (int part = Q; part < PARTS; part++) {
    const Value *x = parts[part] = read_part(call, part);
    const Extent width =
        rank_of(x) == 3 ? extent_of(x, 2) : extent_mul(extent_of(x, 1), extent_of(x, 3));
    widths[part] = require_fixed(call->cx, "the width of the heads", width);
  }
  require_range(call->cx, "the width of key", widths[K], widths[Q], widths[Q]);
  Value *bias = optional_operand(call, BIAS, "bias", parts[Q]->type,
                                 SHAPE(widths[Q] + widths[K] + widths[V]));
  for (int part = Q; part < PARTS; part++) {
    if (rank_of(parts[part]) == 4) continue;
    if (bias) parts[part] = add(call->b, parts[part], columns_of(call->b, bias, widths, part));
    parts[part] = by_head(call, parts[part]);
  }
}

static void import_multi_head_attention(Call *call) {
  Builder *b = call->b;
  if (has_input(call, BEAMS))
    fail(call->cx, "cache_indirection, for beam search, is not supported");
  Value *parts[PARTS];
  read_parts(call, parts);
  const bool has_past = has_input(call, PAST_KEY) || has_input(call, PAST_VALUE);
  History seen[PARTS];
  for (int part = K; part <= V; part++) {
    Value *past = has_past ? ranked_input(call, PAST_KEY + part - K, "the past", 4, 4) : NULL;
    seen[part] = after_past(call, past, parts[part], PAST_LENGTH);
    set_output(call, part, seen[part].present);
  }
  Heads heads = read_heads(call, parts[Q], seen[K], seen[V]);
  if (heads.how.causal)
    build_require_equal(b, extent_of(parts[Q], 2), extent_of(parts[K], 2),
                        "unidirectional needs as many new keys as queries");
  Value *padding = read_padding(call, PADDING, "key_padding_mask", &heads);
  heads.mask = with_bias(call, SCORE_BIAS, padding, &heads);
  if (wants_output(call, OUTPUT_SCORES)) heads.shown = SHOW_MASKED;
  const Attended out = attend(b, heads);
  set_output(call, 0, heads_joined(b, out.y));
  set_output(call, OUTPUT_SCORES, out.scores);
}

const Operator microsoft_attention_operators[] = {
    {"Attention", 1, 2, 7, TYPES_FLOAT, import_attention},
    {"MultiHeadAttention", 1, 1, 10, TYPES_FLOAT, import_multi_head_attention},
    {"QAttention", 1, 5, 9, TYPES_BYTE, import_quantized_attention},
    {0},
};
