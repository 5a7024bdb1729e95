// Attention, and the rotary embedding of its queries and keys.
#include "frontend/ops/heads.h"

#include <math.h>

enum { SLOT_Q, SLOT_K, SLOT_V, SLOT_MASK, SLOT_PAST_KEY, SLOT_PAST_VALUE, SLOT_KEY_LENGTHS };
enum { OUTPUT_SCORES = 3 };

// An input as [B, heads, S, D]. One of rank 3 has its heads side by side in the last axis.
static Value *by_head(Call *call, Value *x, const char *heads_attribute) {
  if (rank_of(x) == 4) return x;
  return heads_split(call, x, attribute_count(call, heads_attribute), heads_attribute);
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
  return mask_restricted(b, mask, less(b, build_iota(b, 4, 3, keys), lengths));
}

static void import_attention(Call *call) {
  Value *q = by_head(call, ranked_input(call, SLOT_Q, "Q", 3, 4), "q_num_heads");
  Value *k = with_past(call, SLOT_K, "K");
  Heads heads = heads_of(call, q, k, with_past(call, SLOT_V, "V"));
  heads.mask = given_mask(call, q->type, scores_shape(&heads));
  if (has_input(call, SLOT_PAST_KEY)) heads.past = extent_of(input(call, SLOT_PAST_KEY), 2);
  heads.how.scale = attribute_float(call, "scale", heads.how.scale);
  heads.how.causal = attribute_flag(call, "is_causal", false);
  heads.how.zero_nan = heads.mask;
  heads.how.cap = fmax(attribute_float(call, "softcap", 0), 0);
  heads.softmax_in_float64 = attribute_dtype(call, "softmax_precision", TYPE_F32) == TYPE_F64;
  if (wants_output(call, OUTPUT_SCORES))
    heads.shown = attribute_within(call, "qk_matmul_output_mode", 0, 0, SHOW_WEIGHTS);
  const Attended out = attend(call->b, heads);
  set_output(call, 0, rank_of(input(call, SLOT_Q)) == 3 ? heads_joined(call->b, out.y) : out.y);
  set_output(call, OUTPUT_SCORES, out.scores);
}

// The cosines or sines of each position's angles, as [B or 1, S, pairs].
static Value *angle_table(Call *call, int slot, const char *name, Shape shape) {
  Builder *b = call->b;
  int rank = has_input(call, 3) ? 2 : 3;
  Value *table = ranked_input(call, slot, name, rank, rank);
  if (rank == 2) {
    Value *positions = index_input(call, 3, "position_ids");
    table = take(b, table, 0, require_rank(call->cx, "position_ids", positions, 2, 2));
  }
  if (extent_of(table, 0) == 1) shape.dims[0] = 1;
  return conform_shape(call, name, table, shape);
}

static void import_rotary_embedding(Call *call) {
  Builder *b = call->b;
  Value *x = by_head(call, ranked_input(call, 0, "X", 3, 4), "num_heads");
  Shape angles = SHAPE(extent_of(x, 0), extent_of(x, 2), read_rotated_pairs(call, x));
  Value *cosine = angle_table(call, 1, "cos_cache", angles);
  Value *sine = angle_table(call, 2, "sin_cache", angles);
  Value *y = heads_rotated(b, x, cosine, sine, attribute_flag(call, "interleaved", false));
  set_output(call, 0, rank_of(input(call, 0)) == 3 ? heads_joined(b, y) : y);
}

const Operator attention_operators[] = {
    {"Attention", 23, 3, 7, TYPES_FLOAT, import_attention},
    {"RotaryEmbedding", 23, 3, 4, TYPES_FLOAT, import_rotary_embedding},
    {0},
};
