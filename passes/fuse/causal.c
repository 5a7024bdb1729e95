// The flag hides a key for good, and a finite number only while its row has a key that is not
// hidden. So a mask gives way to the flag in three cases:
//
//   it hides by minus infinity
//   nothing else is hidden, so that every query sees its own key
//   padding is hidden by the same number, which leaves nothing of a score. A query that sees only
//     padding then weighs all the keys alike, and is given the mean of the values
#include "passes/fuse/causal.h"

#include "ir/shorthand.h"
#include "passes/fuse/diagonals.h"
#include "passes/fuse/mask.h"

#include <math.h>

typedef struct {
  Extent past;
  int64_t window;
  Value *by_key; // the mask on the diagonals that are seen
  double fill;   // what it adds on the others
} Sight;

// What the mask adds on all of those diagonals, or NaN.
static double added_on(Builder *b, const MaskFormula *formula, Diagonals diagonals) {
  const Value *level = mask_on_diagonals(b, formula, diagonals);
  double number;
  if (!level || !value_is_number(level, &number)) return NAN;
  return level->type != TYPE_BOOL ? number : number != 0 ? 0 : -INFINITY;
}

// Given its past and its fill, finds the rest.
static bool find_window(Builder *b, const MaskFormula *formula, Sight *sight) {
  sight->by_key = mask_on_diagonals(b, formula, (Diagonals){BEFORE_ALL_DIAGONALS, sight->past});
  for (int i = 0; !sight->by_key && i < formula->edges.count; i++) {
    const Extent edge = formula->edges.items[i], window = extent_sub(sight->past, edge);
    if (extent_varies(window) || extent_number(window) < 1 ||
        added_on(b, formula, (Diagonals){BEFORE_ALL_DIAGONALS, edge}) != sight->fill)
      continue;
    sight->window = extent_number(window);
    sight->by_key = mask_on_diagonals(b, formula, (Diagonals){edge, sight->past});
  }
  return sight->by_key != NULL;
}

static bool find_sight(Builder *b, Value *mask, const AttentionAttributes *how, Sight *out) {
  MaskFormula formula;
  if (!mask_formula(b->graph->cx, mask, &formula)) return false;
  *out = (Sight){how->past, .fill = -INFINITY};
  if (how->causal) return find_window(b, &formula, out);
  for (int i = 0; i < formula.edges.count; i++) {
    const Extent past = formula.edges.items[i];
    *out = (Sight){past, .fill = added_on(b, &formula, (Diagonals){past, PAST_ALL_DIAGONALS})};
    if (extent_at_most(0, past) && out->fill <= HIDING && find_window(b, &formula, out))
      return true;
  }
  return false;
}

static bool hides_no_key(const Value *by_key) {
  double number;
  return value_is_number(by_key, &number) && number == (by_key->type == TYPE_BOOL);
}

// Queries that see only padding

// [..., queries, 1], from how many keys are kept up to each.
static Value *sees_a_key(Builder *b, const Sight *sight, Value *kept, Extent queries) {
  const int last = kept->shape.rank - 1;
  Value *counts = build_scan(b, OP_ADD, build_cast(b, kept, TYPE_I32), last);
  Value *before = like(b, counts, 0);
  if (sight->window) {
    const Shape none = shape_filled(last + 1, 0);
    before = build_pad(b, counts, shape_with(none, last, sight->window), none, before);
    before = build_narrow(b, before, last, sight->past, queries);
  }
  Value *sees = less(b, before, build_narrow(b, counts, last, sight->past, queries));
  return build_move_axis(b, sees, last, last - 1);
}

// A lone query with no window has no key that the flag hides, so then the values are not read
// again.
static Value *with_blind_queries(Builder *b, const Sight *sight, const Mask *padding, Value *result,
                                 Value *v) {
  const int axis = v->shape.rank - 2;
  const Extent queries = result->shape.dims[result->shape.rank - 2], keys = v->shape.dims[axis];
  Value *kept = padding->condition;
  if (padding->hides_when_true) kept = build_unary(b, OP_NOT, kept);
  Value *is_right = sees_a_key(b, sight, kept, queries);
  if (!sight->window) {
    const Extent others = extent_max(extent_sub(queries, 1), 0);
    v = build_narrow(b, v, axis, 0, extent_min(keys, extent_mul(others, extent_largest(keys))));
    is_right = build_binary(b, OP_BIT_OR, is_right, equal(b, size_value(b, others), integer(b, 0)));
  }
  Value *sum = build_reduce(b, OP_ADD, widened(b, v), axis_bit(axis));
  Value *mean = divide(b, sum, build_extent(b, sum->type, keys));
  return choose(b, is_right, result, build_cast(b, mean, result->type));
}

// The attention

// `out_padding` has a condition if some queries may need the mean.
static bool flag_is_exact(const Sight *sight, Extent queries, Extent keys, Mask *out_padding) {
  if (sight->fill == -INFINITY) return true;
  if (!extent_at_most(extent_add(sight->past, queries), keys)) return false;
  if (hides_no_key(sight->by_key)) return true;
  // Without a cache there are few keys, and the whole mask costs less than those further steps.
  if (sight->past == 0 && !sight->window) return false;
  if (sight->fill > ABSORBING || !mask_as_choice(sight->by_key, out_padding)) return false;
  const Shape shape = out_padding->condition->shape;
  return out_padding->fill == sight->fill && shape.rank >= 2 && shape.dims[shape.rank - 1] == keys;
}

Value *build_attention_by_position(Builder *b, AttentionAttributes how, Value *q, Value *k,
                                   Value *v, Value *mask_or_null) {
  // The gradient of an attention with a past or a window would hold the scores.
  if (!mask_or_null || how.window || graph_trains(b->graph)) return NULL;
  const Extent queries = q->shape.dims[q->shape.rank - 2], keys = k->shape.dims[k->shape.rank - 2];
  const Shape shape = mask_or_null->shape;
  Sight sight;
  Mask padding = {0};
  if (shape.rank < 2 || queries == 1 || shape.dims[shape.rank - 2] != queries ||
      shape.dims[shape.rank - 1] != keys || !find_sight(b, mask_or_null, &how, &sight) ||
      !flag_is_exact(&sight, queries, keys, &padding))
    return NULL;
  how.causal = true;
  how.past = sight.past;
  how.window = sight.window;
  Value *result =
      build_attention(b, how, q, k, v, hides_no_key(sight.by_key) ? NULL : sight.by_key);
  return padding.condition ? with_blind_queries(b, &sight, &padding, result, v) : result;
}
