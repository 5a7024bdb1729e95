// Networks of no kind at all: any step may read any earlier tensor along any axis, and any tensor
// may be an output. They meet the cases that well-formed networks only come near.
#include "ir/shorthand.h"
#include "tests/plan/tilings.h"

enum { RANK = 3, LARGEST = 6000 }; // the latter in elements

static int64_t most(const Value *x, int axis) { return extent_largest(x->shape.dims[axis]); }
static bool is_fixed(const Value *x, int axis) { return !extent_varies(x->shape.dims[axis]); }

static int longest_axis(const Value *x) {
  int longest = 0;
  for (int axis = 1; axis < RANK; axis++)
    if (!is_fixed(x, axis) || (is_fixed(x, longest) && most(x, axis) > most(x, longest)))
      longest = axis;
  return longest;
}

static int any_axis(Model *m, const Value *x) {
  return below(m, 2) ? longest_axis(x) : (int)below(m, RANK);
}

static int64_t any_width(Model *m) {
  static const int64_t widths[] = {2, 3, 4, 6, 32, 32, 48, 64, 71};
  return widths[below(m, COUNT_OF(widths))];
}

// An earlier tensor with the same extents but for `axis`, or else one made from `x`.
static Value *partner(Model *m, Value *x, int axis) {
  const Shape wanted = axis < 0 ? x->shape : shape_with(x->shape, axis, 0);
  for (int64_t i = below(m, m->earlier.count); i < m->earlier.count; i++) {
    Value *other = m->earlier.items[i];
    if (other != x &&
        shape_equal(axis < 0 ? other->shape : shape_with(other->shape, axis, 0), wanted))
      return other;
  }
  return build_unary(&m->b, OP_SIN, x);
}

// Each of the steps returns NULL if it does not suit `x`.

static Value *dense(Model *m, Value *x) {
  if (!is_fixed(x, 2)) return NULL;
  Value *y = project(m, x, any_width(m));
  if (below(m, 2)) y = add(&m->b, y, weight(m, SHAPE(most(y, 2)), 9));
  if (below(m, 3) == 0) y = add(&m->b, y, partner(m, y, -1));
  return below(m, 2) ? build_unary(&m->b, OP_RELU, y) : y;
}

static Value *filter(Model *m, Value *x) {
  if (!is_fixed(x, 1)) return NULL;
  const int64_t in = most(x, 1), size = 1 + 2 * below(m, 2), groups = below(m, 2) ? in : 1;
  const int64_t out = groups > 1 ? in : any_width(m), stride = 1 + (below(m, 4) == 0);
  const ConvAttributes conv = {
      {1, {size}, {stride}, {1}, {size / 2}, {size / 2}}, groups, below(m, 5) == 0};
  const Shape shape =
      conv.transposed ? SHAPE(in, out / groups, size) : SHAPE(out, in / groups, size);
  return build_conv(&m->b, conv, x, weight(m, shape, in / groups * size), weight(m, SHAPE(out), 9));
}

static Value *turn(Model *m, Value *x) {
  return build_move_axis(&m->b, x, (int)below(m, RANK), (int)below(m, RANK));
}

static Value *crop(Model *m, Value *x) {
  const int axis = any_axis(m, x);
  const Extent extent = x->shape.dims[axis], rest = extent_div(extent, 2 + below(m, 2));
  if (most(x, axis) < 4) return NULL;
  return build_narrow(&m->b, x, axis, below(m, 3) ? 0 : rest, extent_sub(extent, rest));
}

static Value *join(Model *m, Value *x) {
  const int axis = any_axis(m, x);
  Value *other = partner(m, x, axis);
  return build_concat(&m->b, below(m, 2) ? VALUES(x, other) : VALUES(other, x), axis);
}

// Like a block of shifted windows, but what is rolled back need not follow from what is rolled.
static Value *shifted(Model *m, Value *x) {
  Builder *b = &m->b;
  const int axis = any_axis(m, x);
  if (!is_fixed(x, axis) || most(x, axis) < 2) return NULL;
  Value *other = partner(m, x, -1);
  x = build_unary(b, OP_COS, x);
  if (is_fixed(x, 2) && below(m, 4) == 0) {
    x = project(m, x, 1);
    other = project(m, other, 1);
    if (axis == 2) return NULL;
  }
  Value *rolled = roll(b, build_softmax(b, x, below(m, 3) ? 2 : 1, false), axis, 1);
  const bool follows = below(m, 2);
  Value *inner = build_scan(b, OP_MAX, follows ? rolled : other, axis);
  Value *sum = add(b, x, roll(b, inner, axis, most(x, axis) - 1));
  if (most(x, 2) == 1) sum = mul(b, sum, weight(m, SHAPE(5), 1));
  if (!follows) PUSH(b->graph->cx, &m->outputs, build_unary(b, OP_SIN, rolled));
  return sum;
}

static Value *stretch(Model *m, Value *x) {
  const int axis = any_axis(m, x);
  if (!is_fixed(x, axis)) return NULL;
  const int64_t from = most(x, axis), to = from / 2 + 1 + below(m, 2 * from);
  int64_t *sources = NEW_ARRAY(m->b.graph->cx, int64_t, to);
  for (int64_t i = 0; i < to; i++) sources[i] = i * from / to;
  return build_gather(&m->b, x, axis, VALUES(build_ints(&m->b, sources, to)));
}

static Value *mix(Model *m, Value *x) {
  return build_unary(&m->b, OP_TANH, add(&m->b, x, partner(m, x, -1)));
}

static Value *pooled(Model *m, Value *x) {
  Builder *b = &m->b;
  Value *total = build_reduce(b, below(m, 2) ? OP_ADD : OP_MAX, x, axis_bit(any_axis(m, x)));
  total = build_unary(b, OP_TANH, scaled_by(b, total, 0.1));
  return below(m, 4) ? add(b, x, total) : total;
}

static Value *normed(Model *m, Value *x) {
  if (below(m, 2)) return build_softmax(&m->b, x, any_axis(m, x), false);
  return build_normalize(&m->b, (NormalizeAttributes){2, below(m, 2), 0.1}, x, NULL, NULL);
}

static Value *recur(Model *m, Value *x) {
  Builder *b = &m->b;
  x = build_move_axis(b, x, longest_axis(x), 0);
  if (!is_fixed(x, 2)) return NULL;
  const RecurrentAttributes how = {(Cell)below(m, 3), .reverse = below(m, 2)};
  const int64_t width = 4 * (int64_t)cell_gates(how.cell), depth = most(x, 2);
  const Values made = build_recurrent(
      b, how, VALUES(x, weight(m, SHAPE(depth, width), depth), weight(m, SHAPE(4, width), 8)));
  if (below(m, 4) == 0) PUSH(b->graph->cx, &m->outputs, made.items[1]);
  Value *cropped = below(m, 2) ? crop(m, made.items[0]) : NULL;
  return cropped ? build_unary(b, OP_SIN, cropped) : made.items[0];
}

static Value *attend(Model *m, Value *x) {
  if (!is_fixed(x, 2)) return NULL;
  Value *all = project(m, x, 48), *parts[3];
  for (int i = 0; i < 3; i++) parts[i] = build_narrow(&m->b, all, 2, 16 * i, 16);
  if (below(m, 3) == 0) parts[2] = parts[1];
  return build_attention(&m->b, (AttentionAttributes){0.2, below(m, 3) == 0}, parts[0], parts[1],
                         parts[2], NULL);
}

// A product of two activations, which sums along an axis that may vary.
static Value *correlate(Model *m, Value *x) {
  Value *y = build_matmul(&m->b, build_move_axis(&m->b, x, 1, 2), partner(m, x, 2));
  return build_unary(&m->b, OP_TANH, scaled_by(&m->b, y, 0.1));
}

static Value *in_doubles(Model *m, Value *x) {
  Value *wide = build_cast(&m->b, x, TYPE_F64);
  wide = build_scan(&m->b, OP_ADD, scaled_by(&m->b, wide, 0.1), any_axis(m, x));
  if (below(m, 3) == 0) PUSH(m->b.graph->cx, &m->outputs, wide);
  return build_cast(&m->b, wide, TYPE_F32);
}

// Keeps as many rows as the data says, though only after `x` is there.
static Value *select_rows(Model *m, Value *x) {
  Builder *b = &m->b;
  if (!b->graph->symbols || b->region != b->graph->body) return NULL;
  const int axis = any_axis(m, x);
  const Axes all = axes_between(0, RANK);
  Value *signs = build_with_number(b, OP_LESS, m->earlier.items[0], 0);
  Value *count = build_reduce(b, OP_ADD, build_cast(b, signs, TYPE_I64), all);
  Value *never = build_cast(b, build_with_number(b, OP_LESS, x, -1e30), TYPE_I64);
  count = add(b, count, build_reduce(b, OP_ADD, never, all));
  count = build_binary(b, OP_MOD, count, size_value(b, extent_add(x->shape.dims[axis], 1)));
  const Extent rows =
      build_measure(b, build_reshape(b, count, SCALAR_SHAPE), "rows", 0, x->shape.dims[axis]);
  return build_narrow(b, x, axis, 0, rows);
}

static Value *any_step(Model *m, Value *x);

// What its steps make stays within it, but they may read what was made before.
static Region *region_of(Model *m, Value *x, bool is_loop) {
  const Model outer = *m;
  m->b = builder_nested(&outer.b);
  if (is_loop) x = add_input(&m->b, NULL, x->shape);
  Value *y = any_step(m, any_step(m, any_step(m, x)));
  if (!shape_equal(y->shape, x->shape))
    y = scaled_by(&m->b, build_reduce(&m->b, OP_ADD, y, axes_between(0, RANK)), 0.01);
  build_yield(&m->b, VALUES(build_unary(&m->b, OP_TANH, add(&m->b, x, y))));
  Region *region = m->b.region;
  m->b = outer.b;
  m->earlier.count = outer.earlier.count;
  m->outputs.count = outer.outputs.count;
  return region;
}

static Value *nest(Model *m, Value *x) {
  Builder *b = &m->b;
  if (b->region != b->graph->body) return NULL;
  if (below(m, 2))
    return build_loop(b, (LoopAttributes){2, 1}, VALUES(x), region_of(m, x, true)).items[0];
  Value *sum = build_reshape(b, build_reduce(b, OP_ADD, x, axes_between(0, RANK)), SCALAR_SHAPE);
  Value *condition = build_with_number(b, OP_LESS, sum, 0.0123);
  Region *then = region_of(m, x, false);
  return build_if(b, condition, then, region_of(m, x, false)).items[0];
}

static Value *any_step(Model *m, Value *x) {
  static Value *(*const steps[])(Model *, Value *) = {
      dense,   dense, filter, filter, turn,  turn,   crop,      join,       join, shifted,
      stretch, mix,   pooled, normed, recur, attend, correlate, in_doubles, nest, select_rows};
  Context *cx = m->b.graph->cx;
  PUSH(cx, &m->earlier, x);
  if (x->producer && below(m, 5) == 0) {
    PUSH(cx, &m->outputs, x);
    x = m->earlier.items[below(m, m->earlier.count)];
  }
  for (;;) {
    Value *y = steps[below(m, COUNT_OF(steps))](m, x);
    if (y && shape_largest_count(y->shape) <= LARGEST) return y;
  }
}

static Shape any_shape(Model *m) {
  const Extent length = size_up_to(m, "length", 6 + below(m, 8));
  const int64_t batch = 1 + (below(m, 3) == 0), width = any_width(m);
  return below(m, 2) ? SHAPE(batch, length, width) : SHAPE(batch, width, length);
}

// Two towers, as for a text of any length and a signal of one: their steps can share a chain.
static Value *towers(Model *m, Value *x) {
  Builder *b = &m->b;
  Value *signal = build_reduce(b, OP_ADD, build_unary(b, OP_SIN, x), axis_bit(1));
  signal = mul(b, build_move_axis(b, signal, 1, 2), weight(m, SHAPE(40), 9));
  signal = build_unary(b, OP_TANH, filter(m, signal));
  PUSH(b->graph->cx, &m->outputs, filter(m, signal));
  return build_softmax(b, add(b, x, build_reduce(b, OP_MAX, signal, axes_between(1, 3))), 2, false);
}

static Shape text_shape(Model *m) { return SHAPE(1, size_up_to(m, "length", 4), 64); }

// Only the first ticks of a layer that starts from the last are read.
static Value *cropped_layer(Model *m, Value *x) {
  Builder *b = &m->b;
  const RecurrentAttributes how = {(Cell)below(m, 3), .reverse = true};
  const int64_t width = 4 * (int64_t)cell_gates(how.cell);
  Value *y = build_recurrent(
                 b, how, VALUES(x, weight(m, SHAPE(4, width), 4), weight(m, SHAPE(4, width), 2)))
                 .items[0];
  return project(m, build_narrow(b, y, 0, 0, extent_ceil_div(y->shape.dims[0], 2)), 4);
}

static Shape ticks_shape(Model *m) { return SHAPE(size_up_to(m, "ticks", 12), 1, 4); }

static Shape window_shape(Model *m) { return SHAPE(1, 4 + below(m, 4), 3); }

static Value *shifted_block(Model *m, Value *x) {
  PUSH(m->b.graph->cx, &m->earlier, x);
  Value *y = shifted(m, x);
  return y ? y : x;
}

static const Family tangles = {any_shape, any_step, 10, .wild_chains = 4, .narrows_weights = true},
                    two_towers = {text_shape, towers, 2, .wild_chains = 30},
                    cropped = {ticks_shape, cropped_layer, 2, {"backwards"}, .wild_chains = 4},
                    rolled = {window_shape, shifted_block, 3, {"stays rolled"}, .wild_chains = 2};

Test(tiling, tangles) { check_models(&tangles, PINNED, 40); }
Test(ranged_tiling, tangles) { check_models(&tangles, RANGED, 20); }
Test(ranged_tiling, two_towers) { check_models(&two_towers, RANGED, 4); }
Test(ranged_tiling, backwards_past_what_is_read) { check_models(&cropped, RANGED, 2); }
Test(tiling, rolls_that_nearly_match) { check_models(&rolled, PINNED, 40); }
