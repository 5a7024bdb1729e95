// Attention over heads, and the rotation of its queries and keys.
//
// Query heads that share a key head get an axis of their own, [B, key heads, sharing, S, D], so
// that keys and values broadcast instead of being copied.
#include "frontend/ops/heads.h"

#include <math.h>

Value *heads_split(Call *call, Value *x, int64_t heads, const char *what) {
  int64_t width = require_fixed(call->cx, "the width of the heads", extent_of(x, 2));
  if (heads == 0 || width % heads != 0)
    fail(call->cx, "%s does not divide the last axis of %s", what, shape_text(call->cx, x->shape));
  return build_move_axis(call->b, split_axis(call->b, x, 2, heads, width / heads), 2, 1);
}

Value *heads_joined(Builder *b, Value *x) {
  Shape shape =
      SHAPE(extent_of(x, 0), extent_of(x, 2), extent_mul(extent_of(x, 1), extent_of(x, 3)));
  return build_reshape(b, build_move_axis(b, x, 1, 2), shape);
}

Heads heads_of(Call *call, Value *q, Value *k, Value *v) {
  Context *cx = call->cx;
  require_type(cx, "K", k, 1U << q->type);
  require_type(cx, "V", v, TYPES_FLOAT);
  int64_t heads = require_fixed(cx, "the number of query heads", extent_of(q, 1));
  int64_t groups = require_fixed(cx, "the number of key heads", extent_of(k, 1));
  int64_t width = require_fixed(cx, "the size of a head", extent_of(q, 3));
  Extent keys = extent_preferred(extent_of(k, 2), extent_of(v, 2));
  k = conform_shape(call, "K", k, SHAPE(extent_of(q, 0), groups, keys, width));
  v = conform_shape(call, "V", v, shape_with(k->shape, 3, extent_of(v, 3)));
  if (groups == 0 || heads % groups != 0)
    fail(cx, "the query heads of %s are not a multiple of the key heads of %s",
         shape_text(cx, q->shape), shape_text(cx, k->shape));
  return (Heads){q, k, v, .how.scale = 1 / sqrt((double)width), .shown = SHOW_NOTHING};
}

// Masks

Value *mask_restricted(Builder *b, Value *mask_or_null, Value *allowed) {
  if (!mask_or_null || mask_or_null->type == TYPE_BOOL) return both(b, mask_or_null, allowed);
  return choose(b, allowed, mask_or_null, like(b, mask_or_null, -INFINITY));
}

Value *causal_mask(Builder *b, Value *newest, Extent keys, int64_t window_or_zero) {
  Value *key = build_iota(b, 2, 1, keys), *seen = at_most(b, key, newest);
  if (!window_or_zero) return seen;
  return both(b, seen, less(b, offset_by(b, newest, -(double)window_or_zero), key));
}

// Leaves out a window, or causality itself, where it hides no key.
static AttentionAttributes with_past(AttentionAttributes how, Extent past, Shape scores) {
  if (extent_at_most(extent_add(past, scores.dims[2]), how.window)) how.window = 0;
  if (!how.window && extent_at_most(scores.dims[3], extent_add(past, 1))) how.causal = false;
  how.past = how.causal ? past : 0;
  return how;
}

static Value *masked(Builder *b, Value *scores, Value *mask) {
  if (!mask) return scores;
  return mask->type == TYPE_BOOL ? choose(b, mask, scores, like(b, scores, -INFINITY))
                                 : add(b, scores, build_cast(b, mask, scores->type));
}

// Attention

// `x`, which has `heads` heads or just one, with an axis for the query heads that share keys.
static Value *by_group(Builder *b, Value *x, int64_t heads, int64_t groups) {
  if (!x || heads == groups) return x;
  x = placed_at(b, x, 4 - rank_of(x), 4);
  return extent_of(x, 1) == heads ? split_axis(b, x, 1, groups, heads / groups)
                                  : build_unsqueeze(b, x, 2);
}

static Heads grouped(Builder *b, Heads h) {
  const int64_t heads = shape_number(&h.q->shape, 1), groups = shape_number(&h.k->shape, 1);
  Value **operands[] = {&h.q, &h.k, &h.v, &h.mask, &h.sink};
  for (int i = 0; i < COUNT_OF(operands); i++)
    *operands[i] = by_group(b, *operands[i], heads, groups);
  return h;
}

static Value *softmax_beside(Builder *b, Value *scores, Value *sink_or_null) {
  const int last = rank_of(scores) - 1;
  if (!sink_or_null) return build_softmax(b, scores, last, false);
  Value *sink = build_cast(b, sink_or_null, scores->type);
  Value *all = build_concat(
      b, VALUES(scores, build_broadcast(b, sink, shape_with(scores->shape, last, 1))), last);
  return build_narrow(b, build_softmax(b, all, last, false), last, 0, extent_of(scores, last));
}

// The long way, for what the primitive cannot do. The cap comes before the mask, or it would let
// hidden keys back in.
static Attended attend_in_steps(Builder *b, Heads h) {
  Value *q = widened(b, h.q), *k = widened(b, h.k), *stages[SHOW_WEIGHTS + 1];
  const int last = rank_of(q) - 1;
  const double cap = h.how.cap;
  if (h.how.causal) {
    Value *newest = add(b, build_iota(b, 2, 0, extent_of(q, -2)), size_value(b, h.how.past));
    h.mask = mask_restricted(b, h.mask, causal_mask(b, newest, extent_of(k, -2), h.how.window));
  }
  Value *product = build_matmul(b, q, build_move_axis(b, k, last, last - 1));
  product = stages[SHOW_PRODUCT] = scaled_by(b, product, h.how.scale);
  stages[SHOW_MASKED] = stages[SHOW_CAPPED] = masked(b, product, h.mask);
  if (cap > 0) {
    Value *capped = scaled_by(b, build_unary(b, OP_TANH, scaled_by(b, product, 1 / cap)), cap);
    stages[SHOW_CAPPED] = masked(b, capped, h.mask);
  }
  Value *weights = stages[SHOW_CAPPED];
  if (h.softmax_in_float64) weights = build_cast(b, weights, TYPE_F64);
  weights = softmax_beside(b, weights, h.sink);
  if (h.how.zero_nan) weights = zero_unless(b, equal(b, weights, weights), weights);
  stages[SHOW_WEIGHTS] = weights;
  Value *v = widened(b, h.v);
  return (Attended){build_matmul(b, build_cast(b, weights, v->type), v),
                    h.shown == SHOW_NOTHING ? NULL : stages[h.shown]};
}

Attended attend(Builder *b, Heads heads) {
  const DType type = heads.q->type;
  const Shape scores = scores_shape(&heads);
  const bool in_steps = heads.shown != SHOW_NOTHING || heads.sink || heads.softmax_in_float64 ||
                        heads.v->type != type;
  heads.how = with_past(heads.how, heads.past, scores);
  const Heads h = grouped(b, heads);
  Attended out = in_steps ? attend_in_steps(b, h)
                          : (Attended){build_attention(b, h.how, h.q, h.k, h.v, h.mask)};
  out.y = build_reshape(b, build_cast(b, out.y, type), shape_with(scores, 3, extent_of(h.v, -1)));
  if (out.scores) out.scores = build_reshape(b, build_cast(b, out.scores, type), scores);
  return out;
}

// Rotation

int64_t read_rotated_pairs(Call *call, const Value *x) {
  int64_t width = require_fixed(call->cx, "the size of a head", extent_of(x, 3));
  int64_t turned = attribute_within(call, "rotary_embedding_dim", 0, 0, width);
  if (turned == 0) turned = width;
  if (turned % 2 != 0) fail(call->cx, "the number of elements to rotate must be even");
  return turned / 2;
}

Value *heads_rotated(Builder *b, Value *x, Value *cosine, Value *sine, bool interleaved) {
  const int64_t width = shape_number(&x->shape, 3), count = shape_number(&cosine->shape, 2);
  const int64_t turned = 2 * count;
  const int axis = interleaved ? 4 : 3;
  cosine = widened(b, build_unsqueeze(b, build_unsqueeze(b, cosine, 1), axis));
  sine = widened(b, build_unsqueeze(b, build_unsqueeze(b, sine, 1), axis));
  Value *head = build_narrow(b, x, 3, 0, turned);
  Value *pairs = split_axis(b, head, 3, interleaved ? count : 2, interleaved ? 2 : count);
  Value *y = rotated_pairs(b, widened(b, pairs), axis, cosine, sine);
  y = build_reshape(b, build_cast(b, y, x->type), head->shape);
  if (turned == width) return y;
  return build_concat(b, VALUES(y, build_narrow(b, x, 3, turned, width - turned)), 3);
}
