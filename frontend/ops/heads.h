// What the attention operators of every domain share. They work on tensors [B, heads, S, D].
#pragma once

#include "frontend/ops/compose.h"

// [B, S, heads * D] as [B, heads, S, D], and back. `what` names the number of heads.
Value *heads_split(Call *call, Value *x, int64_t heads, const char *what);
Value *heads_joined(Builder *b, Value *x);

// A mask is bool, or is added to the scores. Returns it narrowed to what is `allowed`.
Value *mask_restricted(Builder *b, Value *mask_or_null, Value *allowed);

// Which of the first `keys` a query sees, given the position of its own, along a last axis of 1.
Value *causal_mask(Builder *b, Value *newest, Extent keys, int64_t window_or_zero);

// How far the scores have come when an operator shows them, in the order of ONNX's modes.
typedef enum { SHOW_NOTHING = -1, SHOW_PRODUCT, SHOW_MASKED, SHOW_CAPPED, SHOW_WEIGHTS } Shown;

typedef struct {
  Value *q, *k, *v;        // the keys and values include the past, and may have fewer heads
  Value *mask;             // broadcasts to the scores, or is NULL
  Extent past;             // how many keys come before that of the first query
  AttentionAttributes how; // its `past` is left to `attend`
  Value *sink; // [heads or 1, 1, 1]: a further score in each row, which has no value; or NULL
  bool softmax_in_float64;
  Shown shown;
} Heads;

// Checks q, k and v against each other, and starts with no mask and the usual scale.
Heads heads_of(Call *call, Value *q, Value *k, Value *v);
static inline Shape scores_shape(const Heads *heads) {
  return shape_with(heads->q->shape, 3, extent_of(heads->k, 2));
}

typedef struct {
  Value *y;
  Value *scores; // NULL unless they are shown
} Attended;
Attended attend(Builder *b, Heads heads);

// Turns the first pairs of each head by angles [B or 1, S, pairs]. The two members of a pair are
// neighbours if `interleaved`, and otherwise half of the turned part apart.
Value *heads_rotated(Builder *b, Value *x, Value *cosine, Value *sine, bool interleaved);
// How many pairs of each head the node's rotary_embedding_dim asks to turn.
int64_t read_rotated_pairs(Call *call, const Value *x);
