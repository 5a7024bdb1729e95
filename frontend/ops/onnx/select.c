// Operators that keep some of the elements, so that the size of the result depends on the data.
#include "frontend/ops/onnx/select.h"
#include "frontend/sizes/element.h"

bool measures_sizes(const Call *call, unsigned slots) {
  for (int slot = 0; slots >> slot; slot++)
    if (slots >> slot & 1 && output_is_consumed(call, slot)) return true;
  return call->b->graph->symbols;
}

typedef struct {
  Value *mask, *totals, *count; // the totals run along the mask
} Tally;

static Tally tally_true(Builder *b, Value *mask) {
  const Extent length = extent_of(mask, 0);
  Value *ones = build_cast(b, mask, TYPE_I64), *totals = build_scan(b, OP_ADD, ones, 0);
  Value *count = extent_least(length) > 0 ? build_pick(b, totals, 0, extent_sub(length, 1))
                                          : build_reduce(b, OP_ADD, ones, axis_bit(0));
  return (Tally){mask, totals, build_reshape(b, count, SCALAR_SHAPE)};
}

// One more place, before the others, receives the positions that are not wanted.
static Value *tallied_positions(Builder *b, Tally tally, Extent room) {
  Value *places = build_filled(b, TYPE_I64, SHAPE(extent_add(room, 1)), 0);
  places = build_scatter(b, OP_NONE, places, 0, VALUES(zero_unless(b, tally.mask, tally.totals)),
                         build_iota(b, 1, 0, extent_of(tally.mask, 0)));
  return build_narrow(b, places, 0, 1, room);
}

Selection select_true(Call *call, Value *mask, unsigned slots, int64_t least) {
  Builder *b = call->b;
  Extent extent = extent_of(mask, 0);
  if (extent == 0) return (Selection){build_iota(b, 1, 0, 0), integer(b, 0), 0};
  const Tally tally = tally_true(b, mask);
  int slot = 0;
  while (slots >> slot && !(slots >> slot & 1 && wants_output(call, slot))) slot++;
  if (slots >> slot && measures_sizes(call, slots))
    extent = measured_extent(call, slot, tally.count, least, extent);
  return (Selection){tallied_positions(b, tally, extent), tally.count, extent};
}

Value *positions_of_true(Call *call, Value *mask, const char *what) {
  Builder *b = call->b;
  const Tally tally = tally_true(b, mask);
  const char *name = pool_format(call->cx, "%s.%s", b->origins.items[0]->name, what);
  return tallied_positions(
      b, tally, count_extent(call, tally.count, size_name(call->cx, name), 0, extent_of(mask, 0)));
}

void set_selected_output(Call *call, int slot, Value *value, int axis, const Selection *selection) {
  if (extent_varies(selection->extent))
    set_output(call, slot, value);
  else
    set_bounded_output(call, slot, value, axis, selection->count);
}

static void import_non_zero(Call *call) {
  Builder *b = call->b;
  Value *x = input(call, 0);
  if (rank_of(x) == 0) x = flattened(b, x);
  Selection kept = select_true(call, flattened(b, build_cast(b, x, TYPE_BOOL)), 1, 0);
  Value *coordinates = build_unsqueeze(b, kept.positions, 0);
  if (rank_of(x) > 1 || !extent_varies(kept.extent)) {
    Shape strides = x->shape, column = SHAPE(rank_of(x), 1);
    for (int axis = 0; axis < rank_of(x); axis++)
      strides.dims[axis] = extent_between(x, axis + 1, rank_of(x));
    coordinates = divide(b, kept.positions, build_sizes(b, column, strides.dims));
    coordinates = build_binary(b, OP_REM, coordinates, build_sizes(b, column, x->shape.dims));
  }
  set_selected_output(call, 0, coordinates, 1, &kept);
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
  Extent length = extent_min(extent_of(condition, 0), extent_of(x, axis));
  Selection kept = select_true(call, build_narrow(b, condition, 0, 0, length), 1, 0);
  set_selected_output(call, 0, take(b, x, axis, kept.positions), axis, &kept);
}

static Value *reordered_by(Builder *b, Value *order, Value *keys) {
  Value *sorted = build_sort(b, take(b, keys, 0, order), 0, extent_of(keys, 0), false);
  return take(b, order, 0, sorted);
}

// The order of the rows of a matrix, by one stable sort for each column, the last column first.
static Value *dictionary_order(Builder *b, Value *rows) {
  Value *order = build_iota(b, 1, 0, extent_of(rows, 0));
  Extent width = extent_of(rows, 1);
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
  Extent length = extent_of(rows, 0), pairs = extent_max(extent_sub(length, 1), 0);
  Value *earlier = build_narrow(b, rows, 0, 0, pairs);
  Value *later = build_narrow(b, rows, 0, extent_sub(length, pairs), pairs);
  Value *same = build_reduce(b, OP_MIN, equal(b, earlier, later), axis_bit(1));
  Value *differs = flattened(b, build_unary(b, OP_NOT, same));
  return build_narrow(b, padded(b, differs, SHAPE(1), SHAPE(0), like(b, differs, 1)), 0, 0, length);
}

// A list with `values` combined into `positions`, and zeros elsewhere.
static Value *scattered(Builder *b, ScalarOp combine, Extent length, Value *positions,
                        Value *values) {
  Value *zeros = build_filled(b, TYPE_I64, SHAPE(length), 0);
  return build_scatter(b, combine, zeros, 0, VALUES(positions), values);
}

static void import_unique(Call *call) {
  enum { OF_EACH_GROUP = 1 << 0 | 1 << 1 | 1 << 3 }; // the outputs but for inverse_indices
  Builder *b = call->b;
  int axis = 0;
  Value *x = along_axis_or_flat(call, &axis);
  Extent length = extent_of(x, axis);
  if (length == 0) {
    for (int slot = 0; slot < 4; slot++) set_output(call, slot, slot ? build_iota(b, 1, 0, 0) : x);
    return;
  }
  Value *rows = build_reshape(b, build_move_axis(b, x, axis, 0),
                              SHAPE(length, shape_count_of(x->shape, ~axis_bit(axis))));
  Value *order = dictionary_order(b, rows);
  Value *starts = starts_of_runs(b, take(b, rows, 0, order));
  Selection groups = select_true(call, starts, OF_EACH_GROUP, extent_least(length) > 0);
  Value *first = take(b, order, 0, groups.positions);
  Value *group = offset_by(b, build_scan(b, OP_ADD, build_cast(b, starts, TYPE_I64), 0), -1);
  group = scattered(b, OP_NONE, length, order, group);

  if (!attribute_flag(call, "sorted", true)) { // renumber the groups by first appearance
    Value *each = build_iota(b, 1, 0, groups.extent);
    Value *keys = choose(b, less(b, each, groups.count), first, size_value(b, length));
    Value *by_appearance = build_sort(b, keys, 0, groups.extent, false);
    first = take(b, first, 0, by_appearance);
    group = take(b, scattered(b, OP_NONE, groups.extent, by_appearance, each), 0, group);
  }
  set_selected_output(call, 0, take(b, x, axis, first), axis, &groups);
  set_selected_output(call, 1, first, 0, &groups);
  set_output(call, 2, group);
  Value *counts = scattered(b, OP_ADD, groups.extent, group, integer(b, 1));
  set_selected_output(call, 3, counts, 0, &groups);
}

const Operator select_operators[] = {
    {"Compress", 9, 2, 2, TYPES_ANY, import_compress},
    {"NonZero", 9, 1, 1, TYPES_ANY, import_non_zero},
    {"Unique", 11, 1, 1, TYPES_ANY, import_unique},
    {0},
};
