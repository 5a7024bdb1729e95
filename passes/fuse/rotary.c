// The rotary embedding, x * cos + concat(-second half of x, first half) * sin, as one map.
#include "ir/shorthand.h"
#include "passes/fuse/rule.h"
#include "passes/fuse/view.h"

enum { X = FIRST_CAPTURE, FIRST_HALF, SECOND_HALF, SWAPPED, COSINE, SINE };

static Extent width_of(const Value *x) {
  return x->shape.rank ? x->shape.dims[x->shape.rank - 1] : 1;
}

static bool is_half_of(Value *half, Value *x, int which) {
  const int last = x->shape.rank - 1;
  const Extent width = extent_div(width_of(x), 2);
  if (last < 0 || !shape_equal(half->shape, shape_with(x->shape, last, width))) return false;
  Layout part = layout_row_major(x->shape);
  part.shape = half->shape;
  part.offset = extent_mul(which, width);
  const View wanted = view_resolve(view_make(x, part));
  const View given = view_resolve(view_of(half, half->shape));
  return view_equal(&wanted, &given);
}

static const char *check_halves(const Match *match, const Value *result) {
  Value *x = match_get(match, X), *first = match_get(match, FIRST_HALF);
  Value *second = match_get(match, SECOND_HALF);
  const Value *swapped = match_get(match, SWAPPED);
  if (!x || !first || !second || !swapped || !is_half_of(first, x, 0) ||
      !is_half_of(second, x, 1) || !shape_equal(swapped->shape, x->shape))
    return "other tensors";
  const Value *cosine = match_get(match, COSINE), *sine = match_get(match, SINE);
  const bool fits = cosine && sine && width_of(cosine) == width_of(x) &&
                    width_of(sine) == width_of(x) && shape_equal(result->shape, x->shape) &&
                    x->shape.rank < MAX_RANK;
  return fits && swapped->producer->inputs.count == 2 ? NULL : "other factors";
}

static const Pattern swapped_halves =
    AS(SWAPPED, LANDMARK(NODE(CONCAT, MAP(NEG, CAPTURE(SECOND_HALF)), CAPTURE(FIRST_HALF))));
static const Pattern rotary = ONLY_IF(
    check_halves, "the halves of one tensor",
    MAP(ADD, MAP(MUL, CAPTURE(X), CAPTURE(COSINE)), MAP(MUL, USE(swapped_halves), CAPTURE(SINE))));

static Value *in_halves(Builder *b, Value *x) {
  Shape shape = shape_with(x->shape, x->shape.rank - 1, 2);
  shape_push(b->graph->cx, &shape, extent_div(width_of(x), 2));
  return build_reshape(b, x, shape);
}

static Value *rewrite_rotary(Builder *b, Match *match) {
  Value *x = match_get(match, X);
  Value *turned =
      rotated_pairs(b, in_halves(b, x), x->shape.rank - 1, in_halves(b, match_get(match, COSINE)),
                    in_halves(b, match_get(match, SINE)));
  return build_reshape(b, turned, x->shape);
}

static bool joins_a_negation(const Graph *graph, const Node *node) {
  (void)graph;
  return node->primitive == PRIM_CONCAT && node_scalar_op(node_input(node, 0)->producer) == OP_NEG;
}

void recognise_rotations(Recogniser *recogniser) {
  static const Rule rule = {"rotary", "a rotary embedding", &rotary, rewrite_rotary,
                            .is_sign = joins_a_negation};
  rules_apply(recogniser, &rule, 1);
}
