// The rotary embedding, with its angles in tables that have a row for each position.
#include "frontend/ops/heads.h"

enum { SLOT_X, SLOT_POSITIONS, SLOT_COSINES, SLOT_SINES };

// Without num_heads, a head is as wide as the tables can turn.
static Value *by_head(Call *call, Value *x) {
  if (rank_of(x) == 4) return x;
  const int64_t heads = attribute_within(call, "num_heads", 0, 0, MAX_PARAMETER);
  if (heads) return heads_split(call, x, heads, "num_heads");
  if (attribute_int(call, "rotary_embedding_dim", 0))
    fail(call->cx, "rotary_embedding_dim needs num_heads beside it");
  const Extent pairs = extent_of(ranked_input(call, SLOT_COSINES, "cos_cache", 2, 2), 1);
  const Extent implied = extent_div(extent_of(x, 2), extent_mul(pairs, 2));
  return heads_split(call, x, require_fixed(call->cx, "the number of heads", implied),
                     "twice the width of cos_cache");
}

// [B or 1, S]. A single number is the position of every sentence's first token.
static Value *read_positions(Call *call, Shape tokens) {
  Builder *b = call->b;
  Value *ids = index_input(call, SLOT_POSITIONS, "position_ids");
  if (rank_of(ids) > 1) return conform_shape(call, "position_ids", ids, tokens);
  Value *first = build_cast(b, scalar_input(call, SLOT_POSITIONS, "position_ids"), TYPE_I64);
  return add(b, build_iota(b, 2, 1, tokens.dims[1]), first);
}

static Value *angles_at(Call *call, int slot, const char *name, Value *positions, const Value *x) {
  Value *table = require_type(call->cx, name, ranked_input(call, slot, name, 2, 2), 1U << x->type);
  table = conform_shape(call, name, table, SHAPE(extent_of(table, 0), read_rotated_pairs(call, x)));
  return take(call->b, table, 0, positions);
}

// The attributes `scale` and `is_packed_batching` change no result in ONNX Runtime.
static void import_rotary_embedding(Call *call) {
  Value *given = ranked_input(call, SLOT_X, "input", 3, 4), *x = by_head(call, given);
  Value *positions = read_positions(call, SHAPE(extent_of(x, 0), extent_of(x, 2)));
  Value *cosine = angles_at(call, SLOT_COSINES, "cos_cache", positions, x);
  Value *sine = angles_at(call, SLOT_SINES, "sin_cache", positions, x);
  Value *y = heads_rotated(call->b, x, cosine, sine, attribute_flag(call, "interleaved", false));
  set_output(call, 0, rank_of(given) == 3 ? heads_joined(call->b, y) : y);
}

const Operator microsoft_rotary_operators[] = {
    {"RotaryEmbedding", 1, 4, 4, TYPES_FLOAT, import_rotary_embedding},
    {0},
};
