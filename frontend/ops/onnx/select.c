// Operators that keep some of the elements, so that the size of the result depends on the data.
// Each fills a tensor of the largest size possible, and counts what it kept.
#include "frontend/ops/compose.h"

static void import_non_zero(Call *call) {
  Builder *b = call->b;
  Value *x = input(call, 0);
  if (rank_of(x) == 0) x = flattened(b, x);
  Selection kept = select_true(b, flattened(b, build_cast(b, x, TYPE_BOOL)));
  Shape strides = x->shape;
  for (int axis = 0; axis < rank_of(x); axis++)
    strides.dims[axis] = extent_between(x, axis + 1, rank_of(x));
  Value *stride = placed_at(b, build_ints(b, strides.dims, strides.rank), 0, 2);
  Value *extent = placed_at(b, build_ints(b, x->shape.dims, strides.rank), 0, 2);
  Value *coordinates = build_binary(b, OP_REM, divide(b, kept.positions, stride), extent);
  set_bounded_output(call, 0, coordinates, 1, kept.count);
}

// Without an axis, these operators work on the flattened input.
static Value *along_axis_or_flat(Call *call, int *out_axis) {
  Value *x = input(call, 0);
  if (!has_attribute(call, "axis")) x = flattened(call->b, x);
  *out_axis = attribute_axis(call, 0, rank_of(x));
  return x;
}

static void import_compress(Call *call) {
  Builder *b = call->b;
  int axis = 0;
  Value *x = along_axis_or_flat(call, &axis);
  Value *condition = ranked_input(call, 1, "condition", 1, 1);
  require_type(call->cx, "condition", condition, TYPES_BOOL);
  int64_t length = min_i64(extent_of(condition, 0), extent_of(x, axis));
  Selection kept = select_true(b, build_narrow(b, condition, 0, 0, length));
  set_bounded_output(call, 0, take(b, x, axis, kept.positions), axis, kept.count);
}

static Value *reordered_by(Builder *b, Value *order, Value *keys) {
  Value *sorted = build_sort(b, take(b, keys, 0, order), 0, extent_of(keys, 0), false);
  return take(b, order, 0, sorted);
}

// The order of the rows of a matrix, by one stable sort for each column, the last column first.
static Value *dictionary_order(Builder *b, Value *rows) {
  Value *order = build_iota(b, 1, 0, extent_of(rows, 0));
  int64_t width = extent_of(rows, 1);
  if (width <= 1) return width ? reordered_by(b, order, flattened(b, rows)) : order;
  Value *columns = build_flip(b, build_move_axis(b, rows, 1, 0), 0);
  Builder body = builder_nested(b);
  Value *so_far = state_parameter(&body, order);
  build_yield(&body, VALUES(reordered_by(&body, so_far, row_parameter(&body, columns))));
  LoopAttributes loop = {.trips = width, .states = 1};
  return build_loop(b, loop, VALUES(order, columns), body.region).items[0];
}

// Whether each row differs from the one before.
static Value *starts_of_runs(Builder *b, Value *rows) {
  int64_t pairs = extent_of(rows, 0) - 1;
  Value *earlier = build_narrow(b, rows, 0, 0, pairs), *later = build_narrow(b, rows, 0, 1, pairs);
  Value *same = build_reduce(b, OP_MIN, equal(b, earlier, later), axis_bit(1));
  Value *differs = flattened(b, build_unary(b, OP_NOT, same));
  return padded(b, differs, SHAPE(1), SHAPE(0), like(b, differs, 1));
}

// A list with `values` combined into `positions`, and zeros elsewhere.
static Value *scattered(Builder *b, ScalarOp combine, Value *positions, Value *values) {
  Value *zeros = build_filled(b, TYPE_I64, positions->shape, 0);
  return build_scatter(b, combine, zeros, 0, VALUES(positions), values);
}

static void import_unique(Call *call) {
  Builder *b = call->b;
  int axis = 0;
  Value *x = along_axis_or_flat(call, &axis);
  int64_t length = extent_of(x, axis);
  Value *each = build_iota(b, 1, 0, length);
  if (length == 0) {
    for (int slot = 0; slot < 4; slot++) set_output(call, slot, slot ? each : x);
    return;
  }
  Value *rows = build_reshape(b, build_move_axis(b, x, axis, 0),
                              SHAPE(length, shape_count(x->shape) / length));
  Value *order = dictionary_order(b, rows);
  Value *starts = starts_of_runs(b, take(b, rows, 0, order));
  Selection groups = select_true(b, starts);
  Value *first = take(b, order, 0, groups.positions);
  Value *group = offset_by(b, build_scan(b, OP_ADD, build_cast(b, starts, TYPE_I64), 0), -1);
  group = scattered(b, OP_NONE, order, group);

  if (!attribute_flag(call, "sorted", true)) { // renumber the groups by first appearance
    Value *keys = choose(b, less(b, each, groups.count), first, integer(b, length));
    Value *by_appearance = build_sort(b, keys, 0, length, false);
    first = take(b, first, 0, by_appearance);
    group = take(b, scattered(b, OP_NONE, by_appearance, each), 0, group);
  }
  set_bounded_output(call, 0, take(b, x, axis, first), axis, groups.count);
  set_bounded_output(call, 1, first, 0, groups.count);
  set_output(call, 2, group);
  set_bounded_output(call, 3, scattered(b, OP_ADD, group, integer(b, 1)), 0, groups.count);
}

const Operator select_operators[] = {
    {"Compress", 9, 2, 2, TYPES_ANY, import_compress},
    {"NonZero", 9, 1, 1, TYPES_ANY, import_non_zero},
    {"Unique", 11, 1, 1, TYPES_ANY, import_unique},
    {0},
};
