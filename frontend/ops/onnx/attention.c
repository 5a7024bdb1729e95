// Attention, and the rotary embedding of its queries and keys.
//
// Query heads that share a key head get an axis of their own, [B, key heads, sharing, S, D], so
// that keys and values broadcast instead of being copied.
#include "frontend/ops/compose.h"

#include <math.h>

enum { SLOT_Q, SLOT_K, SLOT_V, SLOT_MASK, SLOT_PAST_KEY, SLOT_PAST_VALUE, SLOT_KEY_LENGTHS };
enum { OUTPUT_SCORES = 3 };
// What qk_matmul_output_mode asks to see.
enum { SHOW_PRODUCT, SHOW_MASKED, SHOW_CAPPED, SHOW_WEIGHTS };

// An input as [B, heads, S, D]. One of rank 3 has its heads side by side in the last axis.
static Value *by_head(Call *call, Value *x, const char *heads_attribute) {
  if (rank_of(x) == 4) return x;
  int64_t heads = attribute_count(call, heads_attribute);
  int64_t width = require_fixed(call->cx, "the width of the heads", extent_of(x, 2));
  if (width % heads != 0)
    fail(call->cx, "%s does not divide the last axis of %s", heads_attribute,
         shape_text(call->cx, x->shape));
  return build_move_axis(call->b, split_axis(call->b, x, 2, heads, width / heads), 2, 1);
}

static Value *heads_joined(Builder *b, Value *x) {
  Shape shape =
      SHAPE(extent_of(x, 0), extent_of(x, 2), extent_mul(extent_of(x, 1), extent_of(x, 3)));
  return build_reshape(b, build_move_axis(b, x, 1, 2), shape);
}

// The keys or the values, after those of the past. They are also the output of that slot.
static Value *with_past(Call *call, int slot, const char *name) {
  int rank = rank_of(input(call, SLOT_Q));
  Value *x = by_head(call, ranked_input(call, slot, name, rank, rank), "kv_num_heads");
  Value *past = optional_input(call, slot - SLOT_K + SLOT_PAST_KEY);
  if (past) x = build_concat(call->b, VALUES(past, x), 2);
  set_output(call, slot, x);
  return x;
}

// A mask is bool, or is added to the scores. Returns it narrowed to what is `allowed`.
static Value *restricted(Builder *b, Value *mask, Value *allowed) {
  if (!mask || mask->type == TYPE_BOOL) return both(b, mask, allowed);
  return choose(b, allowed, mask, like(b, mask, -INFINITY));
}

// From opset 24 on, keys past the end of a short mask are hidden. Until then a mask of one key
// broadcasts, so one that may be that short is required to be whole.
static Value *extended_mask(Call *call, Value *mask, Extent keys) {
  Extent given = extent_of(mask, -1);
  bool is_short = call->opset >= 24 ? !extent_at_most(keys, given)
                                    : extent_below(given, keys) && extent_differs(given, 1);
  if (!is_short) return mask;
  require_extent(call, "the last extent of attn_mask", given, 0, keys);
  return fitted(call->b, mask, rank_of(mask) - 1, keys, mask->type == TYPE_BOOL ? 0 : -INFINITY);
}

static Value *given_mask(Call *call, DType type, Shape scores) {
  Builder *b = call->b;
  Value *mask = NULL;
  Extent keys = scores.dims[3];
  if (has_input(call, SLOT_MASK)) {
    mask = ranked_input(call, SLOT_MASK, "attn_mask", 1, 4);
    if (mask->type != TYPE_BOOL) mask = build_cast(b, mask, type);
    mask = conform_broadcast(call, "attn_mask", extended_mask(call, mask, keys), scores);
  }
  if (!has_input(call, SLOT_KEY_LENGTHS)) return mask;
  Value *lengths = index_input(call, SLOT_KEY_LENGTHS, "nonpad_kv_seqlen");
  lengths = conform_shape(call, "nonpad_kv_seqlen", lengths, SHAPE(scores.dims[0]));
  lengths = placed_at(b, build_cast(b, lengths, TYPE_I64), 0, 4);
  return restricted(b, mask, less(b, build_iota(b, 4, 3, keys), lengths));
}

static Value *causal_mask(Builder *b, Shape scores, Extent past) {
  Value *newest = build_iota(b, 2, 0, scores.dims[2]);
  if (past != 0) newest = add(b, newest, size_value(b, past));
  return at_most(b, build_iota(b, 2, 1, scores.dims[3]), newest);
}

// `x`, which has `heads` heads or just one, with an axis for the query heads that share keys.
static Value *by_group(Builder *b, Value *x, int64_t heads, int64_t groups) {
  if (!x || heads == groups) return x;
  x = placed_at(b, x, 4 - rank_of(x), 4);
  return extent_of(x, 1) == heads ? split_axis(b, x, 1, groups, heads / groups)
                                  : build_unsqueeze(b, x, 2);
}

static Value *masked(Builder *b, Value *scores, Value *mask) {
  if (!mask) return scores;
  return mask->type == TYPE_BOOL ? choose(b, mask, scores, like(b, scores, -INFINITY))
                                 : add(b, scores, build_cast(b, mask, scores->type));
}

// The long way, for a node that caps its scores or shows them. The cap comes before the mask, or it
// would let hidden keys back in.
static Value *attend_in_steps(Call *call, AttentionAttributes how,
                              Value *const in[ATTENTION_INPUTS], Shape scores) {
  Builder *b = call->b;
  Value *q = widened(b, in[ATTENTION_Q]), *k = widened(b, in[ATTENTION_K]), *stages[4];
  int last = rank_of(q) - 1;
  double cap = attribute_float(call, "softcap", 0);
  Value *product = build_matmul(b, q, build_move_axis(b, k, last, last - 1));
  product = stages[SHOW_PRODUCT] = scaled_by(b, product, how.scale);
  stages[SHOW_MASKED] = stages[SHOW_CAPPED] = masked(b, product, in[ATTENTION_MASK]);
  if (cap > 0) {
    Value *capped = scaled_by(b, build_unary(b, OP_TANH, scaled_by(b, product, 1 / cap)), cap);
    stages[SHOW_CAPPED] = masked(b, capped, in[ATTENTION_MASK]);
  }
  Value *weights = stages[SHOW_CAPPED];
  if (attribute_dtype(call, "softmax_precision", TYPE_F32) == TYPE_F64)
    weights = build_cast(b, weights, TYPE_F64);
  weights = build_softmax(b, weights, last, false);
  if (how.zero_nan) weights = zero_unless(b, equal(b, weights, weights), weights);
  stages[SHOW_WEIGHTS] = weights;

  Value *shown = stages[attribute_within(call, "qk_matmul_output_mode", 0, 0, SHOW_WEIGHTS)];
  set_output(call, OUTPUT_SCORES,
             build_reshape(b, build_cast(b, shown, in[ATTENTION_Q]->type), scores));
  Value *v = widened(b, in[ATTENTION_V]);
  return build_matmul(b, build_cast(b, weights, v->type), v);
}

static void import_attention(Call *call) {
  Context *cx = call->cx;
  Builder *b = call->b;
  Value *q = by_head(call, ranked_input(call, SLOT_Q, "Q", 3, 4), "q_num_heads");
  Value *k = require_type(cx, "K", with_past(call, SLOT_K, "K"), 1U << q->type);
  Value *v = require_type(cx, "V", with_past(call, SLOT_V, "V"), TYPES_FLOAT);
  int64_t heads = require_fixed(cx, "the number of query heads", extent_of(q, 1));
  int64_t groups = require_fixed(cx, "the number of key heads", extent_of(k, 1));
  int64_t width = require_fixed(cx, "the size of a head", extent_of(q, 3));
  Extent keys = extent_preferred(extent_of(k, 2), extent_of(v, 2));
  k = conform_shape(call, "K", k, SHAPE(extent_of(q, 0), groups, keys, width));
  v = conform_shape(call, "V", v, shape_with(k->shape, 3, extent_of(v, 3)));
  if (groups == 0 || heads % groups != 0)
    fail(cx, "the query heads of %s are not a multiple of the key heads of %s",
         shape_text(cx, q->shape), shape_text(cx, k->shape));

  Shape scores = shape_with(q->shape, 3, keys);
  Value *mask = given_mask(call, q->type, scores);
  AttentionAttributes how = {.causal = attribute_flag(call, "is_causal", false), .zero_nan = mask};
  how.scale = attribute_float(call, "scale", 1 / sqrt((double)width));
  Extent past = has_input(call, SLOT_PAST_KEY) ? extent_of(input(call, SLOT_PAST_KEY), 2) : 0;
  bool in_steps = wants_output(call, OUTPUT_SCORES) || attribute_float(call, "softcap", 0) > 0 ||
                  attribute_dtype(call, "softmax_precision", TYPE_F32) == TYPE_F64 ||
                  v->type != q->type;
  if (how.causal && (in_steps || past != 0)) {
    mask = restricted(b, mask, causal_mask(b, scores, past));
    how.causal = false;
  }
  Value *in[ATTENTION_INPUTS] = {q, k, v, mask};
  for (int i = 0; i < ATTENTION_INPUTS; i++) in[i] = by_group(b, in[i], heads, groups);
  Value *y = in_steps ? attend_in_steps(call, how, in, scores)
                      : build_attention(b, how, in[0], in[1], in[2], in[3]);
  y = build_reshape(b, build_cast(b, y, q->type), shape_with(q->shape, 3, extent_of(v, 3)));
  set_output(call, 0, rank_of(input(call, SLOT_Q)) == 3 ? heads_joined(b, y) : y);
}

// The cosines or sines of each position's angles, as [B, 1, S, pairs].
static Value *angle_table(Call *call, int slot, const char *name, Shape shape) {
  Builder *b = call->b;
  int rank = has_input(call, 3) ? 2 : 3;
  Value *table = ranked_input(call, slot, name, rank, rank);
  if (rank == 2) {
    Value *positions = index_input(call, 3, "position_ids");
    table = take(b, table, 0, require_rank(call->cx, "position_ids", positions, 2, 2));
  }
  table =
      conform_shape(call, name, table, extent_of(table, 0) == 1 ? shape_with(shape, 0, 1) : shape);
  return widened(b, build_unsqueeze(b, table, 1));
}

static void import_rotary_embedding(Call *call) {
  Builder *b = call->b;
  Value *x = by_head(call, ranked_input(call, 0, "X", 3, 4), "num_heads");
  int64_t width = require_fixed(call->cx, "the size of a head", extent_of(x, 3));
  int64_t turned = attribute_within(call, "rotary_embedding_dim", 0, 0, width);
  if (turned == 0) turned = width;
  if (turned % 2 != 0) fail(call->cx, "the number of elements to rotate must be even");
  Shape angles = SHAPE(extent_of(x, 0), extent_of(x, 2), turned / 2);
  Value *cosine = angle_table(call, 1, "cos_cache", angles);
  Value *sine = angle_table(call, 2, "sin_cache", angles);

  // The two members of a pair are neighbours, or half of the rotated part apart.
  int axis = attribute_flag(call, "interleaved", false) ? 4 : 3;
  Value *head = build_narrow(b, x, 3, 0, turned);
  Value *pairs = split_axis(b, head, 3, axis == 3 ? 2 : turned / 2, axis == 3 ? turned / 2 : 2);
  Value *real = widened(b, build_pick(b, pairs, axis, 0));
  Value *imaginary = widened(b, build_pick(b, pairs, axis, 1));
  Value *first = build_cast(b, sub(b, mul(b, cosine, real), mul(b, sine, imaginary)), x->type);
  Value *second = build_cast(b, add(b, mul(b, sine, real), mul(b, cosine, imaginary)), x->type);
  Value *y = build_reshape(b, build_stack(b, VALUES(first, second), axis), head->shape);
  if (turned < width)
    y = build_concat(b, VALUES(y, build_narrow(b, x, 3, turned, width - turned)), 3);
  set_output(call, 0, rank_of(input(call, 0)) == 3 ? heads_joined(b, y) : y);
}

const Operator attention_operators[] = {
    {"Attention", 23, 3, 7, TYPES_FLOAT, import_attention},
    {"RotaryEmbedding", 23, 3, 4, TYPES_FLOAT, import_rotary_embedding},
    {0},
};
