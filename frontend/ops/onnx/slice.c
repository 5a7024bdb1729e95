// Cutting tensors up, joining them and padding them.
#include "frontend/ops/compose.h"

#include <inttypes.h>

static int64_t clamp_bound(int64_t bound, int64_t extent, int64_t low, int64_t high) {
  return min_i64(max_i64(bound < 0 ? bound + extent : bound, low), high);
}

// The variant is the first opset in which the bounds are inputs.
static void import_slice(Call *call) {
  Context *cx = call->cx;
  Value *x = input(call, 0);
  if (!has_input(call, 1)) require_attribute(call, "starts");
  int since = call->op->variant;
  Ints starts = moved_ints(call, "starts", 1, since), ends = moved_ints(call, "ends", 2, since);
  Ints listed = moved_ints(call, "axes", 3, since), steps = known_ints(call, 4, "steps");
  Shape axes = resolve_axis_list(cx, listed, rank_of(x));
  if (listed.count || starts.count > axes.rank)
    require_count(cx, "starts", starts.count, axes.rank);
  require_count(cx, "ends", ends.count, starts.count);
  if (steps.count) require_count(cx, "steps", steps.count, starts.count);

  SliceAttributes slice = {shape_filled(rank_of(x), 0), shape_filled(rank_of(x), 1), x->shape};
  for (int i = 0; i < starts.count; i++) {
    int64_t axis = axes.dims[i], extent = x->shape.dims[axis];
    int64_t step = steps.count ? max_i64(steps.items[i], -INT64_MAX) : 1;
    if (step == 0) fail(cx, "the step along axis %" PRId64 " is zero", axis);
    int64_t back = step < 0;
    int64_t start = clamp_bound(starts.items[i], extent, 0, extent - back);
    int64_t end = clamp_bound(ends.items[i], extent, -back, extent - back);
    int64_t count = max_i64(back ? ceil_div(start - end, -step) : ceil_div(end - start, step), 0);
    slice.extents.dims[axis] = count;
    if (count > 0) slice.starts.dims[axis] = start;
    if (count > 1) slice.steps.dims[axis] = step;
  }
  set_output(call, 0, build_slice(call->b, x, slice.starts, slice.steps, slice.extents));
}

// From opset 18 on, the last part may be shorter.
static Ints even_parts(Call *call, int64_t extent) {
  int count = call->output_count;
  attribute_within(call, "num_outputs", count, count, count);
  if (count == 0 || (call->opset < 18 && extent % count != 0))
    fail(call->cx, "cannot split an extent of %" PRId64 " into %d equal parts", extent, count);
  Ints parts = {0};
  for (int64_t part = ceil_div(extent, count); parts.count < count; extent -= part) {
    part = min_i64(part, extent);
    PUSH(call->cx, &parts, part);
  }
  return parts;
}

static void import_split(Call *call) {
  Context *cx = call->cx;
  Value *x = input(call, 0);
  int axis = attribute_axis(call, 0, rank_of(x));
  int64_t extent = extent_of(x, axis), start = 0;
  Ints parts = moved_ints(call, "split", 1, 13);
  if (parts.count == 0) parts = even_parts(call, extent);
  require_count(cx, "split", parts.count, call->output_count);
  for (int i = 0; i < parts.count; i++) {
    int64_t part = require_range(cx, "a part's length", parts.items[i], 0, extent - start);
    if (wants_output(call, i)) set_output(call, i, build_narrow(call->b, x, axis, start, part));
    start += part;
  }
  if (start != extent)
    fail(cx, "the parts add up to %" PRId64 ", but axis %d has %" PRId64, start, axis, extent);
}

static void import_concat(Call *call) {
  require_attribute(call, "axis");
  // Exporters join on an empty list, of rank 1, whatever the rank of the other parts.
  Values parts = {0};
  for (int slot = 0; slot < call->input_count; slot++) {
    Value *part = input(call, slot);
    if (!shape_equal(part->shape, SHAPE(0))) PUSH(call->cx, &parts, part);
  }
  if (parts.count == 0) PUSH(call->cx, &parts, input(call, 0));
  int axis = attribute_axis(call, 0, rank_of(parts.items[0]));
  set_output(call, 0, build_concat(call->b, parts, axis));
}

typedef enum { PAD_CONSTANT, PAD_REFLECT, PAD_EDGE, PAD_WRAP } PadMode;

// Pads with elements of `x` itself, after any cropping.
static Value *pad_from_within(Builder *b, Value *x, Shape before, Shape after, PadMode mode) {
  Context *cx = b->graph->cx;
  Value *positions[MAX_RANK] = {0};
  for (int axis = 0; axis < rank_of(x); axis++) {
    int64_t front = before.dims[axis], back = after.dims[axis];
    int64_t extent = extent_of(x, axis) + min_i64(front, 0) + min_i64(back, 0);
    bool grows = front > 0 || back > 0;
    if (extent < grows) fail(cx, "nothing is left of axis %d to pad from", axis);
    x = build_narrow(b, x, axis, max_i64(-front, 0), extent);
    if (!grows) continue;
    front = max_i64(front, 0);
    Value *at = build_iota(b, 1, 0, front + extent + max_i64(back, 0));
    at = sub(b, at, integer(b, front));
    positions[axis] = mode == PAD_REFLECT ? reflected(b, at, extent, false)
                      : mode == PAD_EDGE  ? clamped(b, at, 0, (double)(extent - 1))
                                          : build_binary(b, OP_MOD, at, integer(b, extent));
  }
  return take_each_axis(b, x, positions);
}

static void import_pad(Call *call) {
  Context *cx = call->cx;
  Builder *b = call->b;
  Value *x = input(call, 0);
  PadMode mode = ATTRIBUTE_CHOICE(call, "mode", "constant", "reflect", "edge", "wrap");
  Ints pads = moved_ints(call, "pads", 1, 11);
  Shape axes = resolve_axis_list(cx, known_ints(call, 3, "axes"), rank_of(x));
  require_count(cx, "pads", pads.count, 2 * axes.rank);
  Shape before = shape_filled(rank_of(x), 0), after = before;
  for (int i = 0; i < pads.count; i++)
    (i < axes.rank ? &before : &after)->dims[axes.dims[i % axes.rank]] =
        require_range(cx, "a pad", pads.items[i], -MAX_ELEMENTS, MAX_ELEMENTS);
  if (mode != PAD_CONSTANT) {
    set_output(call, 0, pad_from_within(b, x, before, after, mode));
    return;
  }
  bool has_fill = has_input(call, 2) && shape_count(input(call, 2)->shape) > 0;
  Value *fill = has_fill ? scalar_input(call, 2, "constant_value")
                         : like(b, x, attribute_float(call, "value", 0));
  set_output(call, 0, padded(b, x, before, after, fill));
}

static void import_center_crop_pad(Call *call) {
  Value *x = input(call, 0);
  Shape axes = resolve_axis_list(call->cx, attribute_ints(call, "axes"), rank_of(x));
  Shape sizes = shape_of_ints(call->cx, known_ints(call, 1, "shape"));
  require_count(call->cx, "shape", sizes.rank, axes.rank);
  shape_check(call->cx, sizes);
  Shape before = shape_filled(rank_of(x), 0), after = before;
  for (int i = 0; i < axes.rank; i++) {
    int64_t axis = axes.dims[i], growth = sizes.dims[i] - x->shape.dims[axis];
    before.dims[axis] = growth / 2;
    after.dims[axis] = growth - growth / 2;
  }
  set_output(call, 0, padded(call->b, x, before, after, like(call->b, x, 0)));
}

const Operator slice_operators[] = {
    {"CenterCropPad", 18, 2, 2, TYPES_ANY, import_center_crop_pad},
    {"Concat", 1, 1, VARIADIC, TYPES_ANY, import_concat},
    {"DynamicSlice", 1, 3, 4, TYPES_ANY, import_slice, 1}, // experimental, and withdrawn
    {"Pad", 1, 1, 4, TYPES_ANY, import_pad},
    {"Slice", 1, 1, 5, TYPES_ANY, import_slice, 10},
    {"Split", 1, 1, 2, TYPES_ANY, import_split},
    {0},
};
