// Networks that tiling reaches only through more than a window: resizes, borders, rolls, heads,
// sums, seams, layers that run backwards, and the model's own loops and branches.
#include "ir/shorthand.h"
#include "tests/plan/tilings.h"

#include <stdlib.h>

static int64_t most(const Value *x, int axis) { return extent_largest(x->shape.dims[axis]); }

static Value *dense(Model *m, Value *x, int64_t width) {
  Value *y = project(m, x, width);
  return below(m, 3) ? add(&m->b, y, weight(m, SHAPE(width), 9)) : y;
}

static Value *perceptron(Model *m, Value *x) {
  Value *hidden = build_unary(&m->b, OP_GELU, dense(m, x, 48 + 8 * below(m, 8)));
  return dense(m, hidden, most(x, x->shape.rank - 1));
}

static Value *normed(Model *m, Value *x) {
  const int last = x->shape.rank - 1;
  return build_normalize(&m->b, (NormalizeAttributes){last, below(m, 2), 1e-5}, x,
                         weight(m, SHAPE(most(x, last)), 1), NULL);
}

// Over [batch, tokens, width], in heads of 8 or 16.
static Value *attend(Model *m, Value *x) {
  Builder *b = &m->b;
  const Extent batch = x->shape.dims[0], tokens = x->shape.dims[1];
  const int64_t width = most(x, 2), each = 8 << below(m, 2);
  Value *qkv =
      build_reshape(b, dense(m, x, 3 * width), SHAPE(batch, tokens, 3, width / each, each));
  Value *heads[3];
  for (int i = 0; i < 3; i++) heads[i] = build_move_axis(b, build_pick(b, qkv, 2, i), 2, 1);
  Value *mixed = build_attention(b, (AttentionAttributes){0.3, below(m, 3) == 0}, heads[0],
                                 heads[1], heads[2], NULL);
  return dense(m, build_reshape(b, build_move_axis(b, mixed, 1, 2), x->shape), width);
}

static Shape tokens_shape(Model *m) {
  const Extent tokens = size_up_to(m, "tokens", 4 + below(m, 4));
  return SHAPE(1 + (below(m, 4) == 0), tokens, 48);
}

static Value *wide_block(Model *m, Value *x) {
  Builder *b = &m->b;
  const bool norms_first = below(m, 2);
  Value *(*branch)(Model *, Value *) = below(m, 2) ? attend : perceptron;
  x = add(b, branch(m, norms_first ? normed(m, x) : x), x);
  return norms_first ? x : normed(m, x);
}

static Value *mixer_block(Model *m, Value *x) {
  Builder *b = &m->b;
  x = add(b, x, build_move_axis(b, perceptron(m, build_move_axis(b, normed(m, x), 1, 2)), 1, 2));
  return add(b, x, perceptron(m, normed(m, x)));
}

static Shape patches_shape(Model *m) { return SHAPE(1, 4 * (3 + below(m, 3)), 4, 16); }

static Value *shifted_windows(Model *m, Value *x) {
  Builder *b = &m->b;
  const int64_t rows = most(x, 1), shift = 1 + below(m, 2);
  const Shape swap = SHAPE(0, 2, 1, 3, 4);
  const Shape image = x->shape;
  if (below(m, 2)) x = build_unary(b, OP_TANH, build_reshape(b, x, SHAPE(1, rows * 4, 16)));
  Value *y = roll(b, roll(b, build_reshape(b, normed(m, x), image), 1, shift), 2, 1);
  y = build_transpose(b, build_reshape(b, y, SHAPE(rows / 4, 4, 2, 2, 16)), swap);
  y = attend(m, build_reshape(b, y, SHAPE(rows / 2, 8, 16)));
  y = build_transpose(b, build_reshape(b, y, SHAPE(rows / 4, 2, 4, 2, 16)), swap);
  // Now and then it is not rolled back to where it was.
  y = roll(b, build_reshape(b, y, image), 1, rows - shift - (below(m, 5) == 0));
  return build_reshape(b, add(b, x, build_reshape(b, roll(b, y, 2, 3), x->shape)), image);
}

static Shape image_shape(Model *m) {
  const Extent rows = size_up_to(m, "height", 12 + below(m, 12));
  return SHAPE(1, 2, rows, 5 + below(m, 4));
}

static Value *filter(Model *m, Value *x, int64_t size, int64_t channels) {
  const int64_t half = size / 2;
  return convolve(
      m, x, (ConvAttributes){{2, {size, size}, {1, 1}, {1, 1}, {half, half}, {half, half}}, 1},
      channels);
}

// Enlarges, shrinks, or pads by reflection, with corners that are aligned or not.
static Value *resample(Model *m, Value *x) {
  const int64_t from = most(x, 2), kind = below(m, 4), aligned = below(m, 2);
  const int64_t to = kind == 0                ? from + 2
                     : kind == 1 || from > 30 ? (from + 1) / 2
                                              : from * kind / (kind - 1);
  int64_t *sources = NEW_ARRAY(m->b.graph->cx, int64_t, to);
  for (int64_t i = 0; i < to; i++)
    sources[i] = kind == 0 ? from - 1 - llabs(from - 1 - llabs(i - 1))
                           : i * (from - aligned) / max_i64(to - aligned, 1);
  return build_gather(&m->b, x, 2, VALUES(build_ints(&m->b, sources, to)));
}

static Value *inverted_residual(Model *m, Value *x) {
  Builder *b = &m->b;
  const ConvAttributes each = {{2, {3, 3}, {1, 1}, {1, 1}, {1, 1}, {1, 1}}, 48};
  Value *wide = build_unary(b, OP_RELU, filter(m, x, 1, 48));
  wide = build_conv(b, each, wide, weight(m, SHAPE(48, 1, 3, 3), 9), NULL);
  return build_unary(b, OP_RELU, add(b, filter(m, wide, 1, most(x, 1)), x));
}

static Value *image_layer(Model *m, Value *x) {
  Builder *b = &m->b;
  switch (extent_varies(x->shape.dims[2]) || most(x, 2) < 4 ? below(m, 2) : below(m, 5)) {
  case 0: return inverted_residual(m, x);
  case 1: return filter(m, filter(m, x, 3, 6), 3, 2);
  case 2:
    return build_pad(b, filter(m, x, 3, 4), SHAPE(0, 0, below(m, 4), 0), SHAPE(0, 0, 1, 0),
                     build_number(b, TYPE_F32, 1));
  default: return filter(m, resample(m, filter(m, x, 1, 5)), 3, 3);
  }
}

// Boxes of two scales, joined, and then worked on one by one.
static Value *joined_scales(Model *m, Value *x) {
  Builder *b = &m->b;
  Value *coarse = convolve(m, x, (ConvAttributes){{2, {1, 1}, {2, 2}, {1, 1}}, 1}, 12), *scales[2];
  for (int i = 0; i < 2; i++) {
    Value *boxes = filter(m, i ? coarse : x, 3, 12);
    scales[i] =
        build_reshape(b, boxes, SHAPE(1, 12, shape_count_of(boxes->shape, axes_between(2, 4))));
  }
  Value *all = build_concat(b, VALUES(scales[0], scales[1]), 2);
  Value *sides = build_softmax(b, build_narrow(b, all, 1, 0, 8), 1, false);
  Value *found =
      add(b, build_reduce(b, OP_MAX, sides, axis_bit(1)), table(m, SHAPE(all->shape.dims[2])));
  found = mul(b, found, build_reduce(b, OP_MAX, build_narrow(b, all, 1, 8, 4), axis_bit(1)));
  return add(b, x, build_reduce(b, OP_MAX, build_unsqueeze(b, found, 0), axis_bit(3)));
}

static Shape sequence_shape(Model *m) {
  const Extent steps = size_up_to(m, "steps", 6 + below(m, 12));
  return SHAPE(steps, 1 + below(m, 3), 4);
}

// Now and then its last state is used too, or alone.
static Value *both_ways(Model *m, Value *x) {
  Builder *b = &m->b;
  Values layers[2];
  Value *ticks[2];
  for (int reverse = 0; reverse < 2; reverse++) {
    const RecurrentAttributes how = {(Cell)below(m, 3), .reverse = reverse};
    const int64_t width = 16 * (int64_t)cell_gates(how.cell);
    layers[reverse] = build_recurrent(
        b, how,
        VALUES(project(m, x, 8), weight(m, SHAPE(8, width), 8), weight(m, SHAPE(16, width), 16)));
    ticks[reverse] = build_unsqueeze(b, layers[reverse].items[0], 2);
  }
  Value *joined = build_concat(b, VALUES(ticks[0], ticks[1]), 2);
  Value *y = dense(m, build_reshape(b, joined, shape_with(x->shape, 2, 32)), 4);
  const int64_t use = below(m, 4), reverse = below(m, 2);
  if (use > 1) return y;
  Value *last = layers[reverse].items[1];
  if (below(m, 2))
    last = build_pick(b, layers[reverse].items[0], 0,
                      below(m, 2) ? 0 : extent_sub(x->shape.dims[0], 1));
  return add(b, use ? y : x, project(m, last, 4));
}

static Region *region_of(Model *m, Value *x, bool is_loop) {
  const Builder outer = m->b;
  m->b = builder_nested(&outer);
  if (is_loop) x = add_input(&m->b, NULL, x->shape);
  Value *y = below(m, 2) ? inverted_residual(m, x) : filter(m, filter(m, x, 3, 8), 3, most(x, 1));
  build_yield(&m->b, VALUES(build_unary(&m->b, OP_TANH, y)));
  Region *region = m->b.region;
  m->b = outer;
  return region;
}

static Value *loop_or_branch(Model *m, Value *x) {
  Builder *b = &m->b;
  if (below(m, 2))
    return build_loop(b, (LoopAttributes){2, 1}, VALUES(x), region_of(m, x, true)).items[0];
  Value *sum = build_reshape(b, build_reduce(b, OP_ADD, x, axes_between(0, 4)), SCALAR_SHAPE);
  Value *condition = build_with_number(b, OP_LESS, sum, 0.0123);
  Region *then = region_of(m, x, false);
  return build_if(b, condition, then, region_of(m, x, false)).items[0];
}

#define SUMMED "that the last sums over"
static const Family blocks = {tokens_shape, wide_block, 2, {SUMMED, "lies in the output"}},
                    mixers = {tokens_shape, mixer_block, 2, {"a pass of their own"}},
                    windows = {patches_shape, shifted_windows, 2, {"stays rolled"}},
                    images = {image_shape, image_layer, 3, {SUMMED, "panes"}},
                    detectors = {image_shape, joined_scales, 2, {"parts one by one"}},
                    taggers = {sequence_shape, both_ways, 2, {"backwards", "parts one by one"}},
                    nested = {image_shape, loop_or_branch, 2, {"bands of"}};

Test(tiling, heads_and_hidden_units) { check_models(&blocks, PINNED, 16); }
Test(tiling, mixers) { check_models(&mixers, PINNED, 4); }
Test(tiling, shifted_windows) { check_models(&windows, PINNED, 6); }
Test(tiling, resizes_and_borders) { check_models(&images, PINNED, 40); }
Test(tiling, joined_scales) { check_models(&detectors, PINNED, 8); }
Test(tiling, both_directions) { check_models(&taggers, PINNED, 20); }
Test(tiling, within_loops_and_branches) { check_models(&nested, PINNED, 12); }

Test(ranged_tiling, heads_and_hidden_units) { check_models(&blocks, RANGED, 6); }
Test(ranged_tiling, channels_and_panes) { check_models(&images, RANGED, 20); }
Test(ranged_tiling, joined_scales) { check_models(&detectors, RANGED, 2); }
Test(ranged_tiling, both_directions) { check_models(&taggers, RANGED, 8); }
Test(ranged_tiling, within_loops_and_branches) { check_models(&nested, RANGED, 4); }
