// Seeded compositions of primitives over sizes that vary, against differences. Each step reads
// earlier values at random, so that gradients of every kind meet in one tally.
#include "ir/shorthand.h"
#include "tests/gradient/differences.h"

#include <stdlib.h>

typedef struct {
  Trial t;
  Values values;
} Maker;

static int below(Maker *m, int64_t limit) { return (int)random_below(&m->t.random, limit); }
static Value *any_value(Maker *m) { return m->values.items[below(m, m->values.count)]; }

// An earlier value that broadcasts to `shape`, or else a new one.
static Value *partner(Maker *m, Shape shape) {
  for (int tries = 0; tries < 4; tries++) {
    Value *x = any_value(m);
    if (shape_broadcasts_to(x->shape, shape)) return x;
  }
  shape = shape_range(shape, below(m, shape.rank), shape.rank);
  return below(m, 3) ? trial_input(&m->t, shape) : trial_frozen(&m->t, shape);
}

static Value *random_slice(Maker *m, Value *x, int axis) {
  const Extent whole = x->shape.dims[axis];
  const int64_t step = 1 + below(m, 3), skipped = below(m, extent_least(whole));
  const Extent extent = extent_ceil_div(extent_sub(whole, skipped), step);
  const bool falls = below(m, 3) == 0;
  return build_slice(&m->t.b, x,
                     shape_with(shape_filled(x->shape.rank, 0), axis,
                                falls ? extent_sub(whole, 1 + skipped) : skipped),
                     shape_with(shape_filled(x->shape.rank, 1), axis, falls ? -step : step),
                     shape_with(x->shape, axis, extent));
}

static Value *random_reshape(Maker *m, Value *x, int axis) {
  Builder *b = &m->t.b;
  const int rank = x->shape.rank;
  if (axis + 1 == rank || rank == 2) return rank < 4 ? build_unsqueeze(b, x, axis) : x;
  const Extent joined = extent_mul(x->shape.dims[axis], x->shape.dims[axis + 1]);
  return build_reshape(b, x,
                       shape_join(b->graph->cx,
                                  shape_with(shape_range(x->shape, 0, axis + 1), axis, joined),
                                  shape_range(x->shape, axis + 2, rank)));
}

static Value *random_product(Maker *m, Value *x) {
  Builder *b = &m->t.b;
  const int last = x->shape.rank - 1;
  if (below(m, 3) == 0) return build_matmul(b, x, build_move_axis(b, x, last, last - 1));
  Value *w = trial_input(&m->t, SHAPE(2, x->shape.dims[last]));
  Value *across = build_move_axis(b, x, last, last - 1);
  return below(m, 2) ? build_matmul(b, w, across) : build_matmul(b, x, build_move_axis(b, w, 0, 1));
}

static Value *random_step(Maker *m) {
  static const ScalarOp unary[] = {OP_TANH, OP_SIGMOID, OP_GELU, OP_SILU, OP_SIN, OP_NEG};
  static const ScalarOp binary[] = {OP_ADD, OP_SUB, OP_MUL};
  Builder *b = &m->t.b;
  Value *x = any_value(m);
  const int rank = x->shape.rank, axis = below(m, rank);
  const int64_t least = extent_least(x->shape.dims[axis]);
  switch (below(m, 14)) {
  case 0: return build_unary(b, unary[below(m, COUNT_OF(unary))], x);
  case 1: {
    Value *other = partner(m, x->shape);
    return build_binary(b, binary[below(m, COUNT_OF(binary))], x, other);
  }
  case 2:
  case 3: return random_slice(m, x, axis);
  case 4: return build_transpose(b, x, random_permutation(&m->t.random, rank));
  case 5: return random_reshape(m, x, axis);
  case 6: return build_mean(b, x, axis_bit(axis));
  case 7:
    return build_broadcast(b, x,
                           x->shape.dims[axis] == 1 ? shape_with(x->shape, axis, 2) : x->shape);
  case 8: return build_concat(b, VALUES(random_slice(m, x, axis), x), axis);
  case 9: return build_gather(b, x, axis, VALUES(trial_indices(&m->t, SHAPE(2), -least, least)));
  case 10: {
    Value *indices = trial_indices(&m->t, SHAPE(2), -least, least);
    return build_scatter(b, OP_ADD, x, axis, VALUES(indices),
                         partner(m, shape_with(x->shape, axis, 2)));
  }
  case 11: return build_scan(b, OP_ADD, x, axis);
  case 12: return build_softmax(b, x, axis, below(m, 2));
  default: return random_product(m, x);
  }
}

static void check_seed(uint64_t seed) {
  enum { STEPS = 10, MOST_ELEMENTS = 100 };
  Maker m = {trial_new(seed)};
  m.t.is_planned = true;
  Context *cx = m.t.b.graph->cx;
  const Extent n = seed % 4 ? trial_size(&m.t, 1 + below(&m, 3), 3) : 2;
  PUSH(cx, &m.values, trial_input(&m.t, SHAPE(n, 2, 3)));
  for (int step = 0; step < STEPS; step++) {
    Value *next = random_step(&m);
    if (shape_largest_count(next->shape) <= MOST_ELEMENTS) PUSH(cx, &m.values, next);
  }
  Values ends = {0};
  for (int i = 0; i < m.values.count; i++)
    if (m.values.items[i]->use_count == 0 || i == 0) PUSH(cx, &ends, m.values.items[i]);
  trial_check(&m.t, ends, pool_format(cx, "seed %llu", (unsigned long long)seed));
}

Test(random, compositions) {
  const char *wanted = getenv("GRADIENT_SEEDS");
  const uint64_t count = wanted ? strtoull(wanted, NULL, 10) : 100;
  for (uint64_t seed = 0; seed < count; seed++) check_seed(seed);
}
