#include "ir/gradient.h"

#include "ir/shorthand.h"

Value *value_unbroadcast(Value *x) {
  while (x->producer && x->producer->primitive == PRIM_BROADCAST) x = node_input(x->producer, 0);
  return x;
}

static Shape at_rank(Context *cx, Shape shape, int rank) {
  return shape_join(cx, shape_filled(rank - shape.rank, 1), shape);
}

// Along an axis that `g` itself only repeats, the sum is a multiple.
Value *build_sum_to(Builder *b, Value *g, Shape shape) {
  if (shape_equal(g->shape, shape)) return g;
  Context *cx = b->graph->cx;
  const Shape whole = g->shape, wanted = at_rank(cx, shape, whole.rank);
  g = value_unbroadcast(g);
  const Shape distinct = at_rank(cx, g->shape, whole.rank);
  Axes summed = 0, repeated = 0;
  for (int axis = 0; axis < whole.rank; axis++)
    if (wanted.dims[axis] == 1 && whole.dims[axis] != 1)
      *(distinct.dims[axis] == 1 ? &repeated : &summed) |= axis_bit(axis);

  g = build_reduce(b, OP_ADD, g, summed >> (whole.rank - g->shape.rank));
  if (repeated)
    g = build_binary(b, OP_MUL, g, build_extent(b, g->type, shape_count_of(whole, repeated)));
  if (g->shape.rank > shape.rank)
    g = build_reshape(b, g, shape_range(g->shape, g->shape.rank - shape.rank, g->shape.rank));
  return build_broadcast(b, g, shape);
}

Value *build_indicator(Builder *b, Value *x, Value *y) {
  return build_cast(b, build_binary(b, OP_EQUAL, x, y), x->type);
}

Value *build_is_zero(Builder *b, Value *x) {
  return build_indicator(b, x, build_number(b, x->type, 0));
}

Value *build_zero_as_one(Builder *b, Value *x) {
  return build_binary(b, OP_ADD, x, build_is_zero(b, x));
}

Value *build_other_factors(Builder *b, Value *x, Value *nonzero_product, Value *zeros) {
  Value *no_other_zero = build_binary(b, OP_EQUAL, zeros, build_is_zero(b, x));
  return zero_unless(b, no_other_zero,
                     build_binary(b, OP_DIV, nonzero_product, build_zero_as_one(b, x)));
}
