// A graph under construction, with seeded weights and inputs.
#pragma once

#include "tests/ir/support.h"

#include <math.h>

typedef struct {
  Builder b;
  Random random;
  uint64_t seed;
  Tensors inputs;
  Values earlier; // what the layers have made so far, for those that keep track
  Values outputs; // besides the last layer's
} Model;

static inline int64_t below(Model *m, int64_t limit) { return random_below(&m->random, limit); }

static inline Value *weight(Model *m, Shape shape, int64_t terms) {
  Value *unscaled = build_constant(&m->b, random_tensor(m->b.graph->cx, &m->random, shape));
  return build_with_number(&m->b, OP_MUL, unscaled, 1.5 / sqrt((double)terms));
}

static inline Value *model_input(Model *m, Shape shape) {
  PUSH(m->b.graph->cx, &m->inputs, random_tensor(m->b.graph->cx, &m->random, shape));
  return add_input(&m->b, "x", shape);
}

static inline Value *convolve(Model *m, Value *x, ConvAttributes conv, int64_t channels) {
  const int64_t in = x->shape.dims[1], *size = conv.window.size;
  const Shape shape = conv.transposed ? SHAPE(in, channels, size[0], size[1])
                                      : SHAPE(channels, in, size[0], size[1]);
  return build_conv(&m->b, conv, x, weight(m, shape, in * size[0] * size[1]),
                    weight(m, SHAPE(channels), 9));
}

static inline Value *project(Model *m, Value *x, int64_t width) {
  const int64_t depth = x->shape.dims[x->shape.rank - 1];
  return build_matmul(&m->b, x, weight(m, SHAPE(depth, width), depth));
}
