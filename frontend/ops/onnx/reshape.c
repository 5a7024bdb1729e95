// Operators that ask for a shape or give the same elements another. They are views, and compute
// nothing.
#include "frontend/ops/compose.h"

#include <inttypes.h>

static int64_t clamp_to_rank(int64_t axis, int rank) {
  return axis < 0 ? max_i64(axis + rank, 0) : min_i64(axis, rank);
}

static void import_shape(Call *call) {
  Shape shape = input(call, 0)->shape;
  int64_t start = clamp_to_rank(attribute_int(call, "start", 0), shape.rank);
  int64_t end = clamp_to_rank(attribute_int(call, "end", shape.rank), shape.rank);
  set_output(call, 0, build_ints(call->b, shape.dims + start, max_i64(end - start, 0)));
}

static void import_size(Call *call) {
  set_output(call, 0, integer(call->b, shape_count(input(call, 0)->shape)));
}

static void import_reshape(Call *call) {
  Context *cx = call->cx;
  Value *x = moved_input(call);
  const Shape asked = shape_of_ints(cx, known_ints(call, 1, "shape"));
  bool zero_copies = !attribute_flag(call, "allowzero", false);
  Shape shape = asked;
  int inferred = -1;
  for (int axis = 0; axis < shape.rank; axis++) {
    if (asked.dims[axis] == 0 && zero_copies && axis < rank_of(x))
      shape.dims[axis] = extent_of(x, axis);
    if (asked.dims[axis] != -1) continue;
    if (inferred >= 0) fail(cx, "the shape %s has more than one -1", shape_text(cx, asked));
    inferred = axis;
    shape.dims[axis] = 1;
  }
  shape_check(cx, shape);
  int64_t count = shape_count(x->shape), stated = shape_count(shape);
  if (inferred < 0 ? stated != count : stated == 0 || count % stated != 0)
    fail(cx, "cannot reshape %s to %s", shape_text(cx, x->shape), shape_text(cx, asked));
  if (inferred >= 0) shape.dims[inferred] = count / stated;
  set_moved_output(call, build_reshape(call->b, x, shape));
}

static void import_flatten(Call *call) {
  Value *x = input(call, 0);
  int rank = rank_of(x), axis = (int)attribute_within(call, "axis", 1, -rank, rank);
  if (axis < 0) axis += rank;
  Shape shape = SHAPE(extent_between(x, 0, axis), extent_between(x, axis, rank));
  set_output(call, 0, build_reshape(call->b, x, shape));
}

static void import_squeeze(Call *call) {
  Value *x = input(call, 0);
  Ints listed = moved_ints(call, "axes", 1, 13);
  Axes axes = resolve_axis_set(call->cx, listed, rank_of(x));
  for (int axis = 0; axis < rank_of(x); axis++) {
    if (!axes_have(axes, axis) || extent_of(x, axis) == 1) continue;
    if (listed.count)
      fail(call->cx, "cannot squeeze axis %d of %s", axis, shape_text(call->cx, x->shape));
    axes &= ~axis_bit(axis);
  }
  set_output(call, 0, build_squeeze(call->b, x, axes));
}

static void import_unsqueeze(Call *call) {
  Value *x = input(call, 0);
  if (!has_input(call, 1)) require_attribute(call, "axes");
  Ints listed = moved_ints(call, "axes", 1, 13);
  int rank = (int)require_range(call->cx, "the rank", rank_of(x) + listed.count, 0, MAX_RANK);
  Axes axes = listed.count ? resolve_axis_set(call->cx, listed, rank) : 0;
  Shape shape = {.rank = rank};
  for (int axis = 0, from = 0; axis < rank; axis++)
    shape.dims[axis] = axes_have(axes, axis) ? 1 : extent_of(x, from++);
  set_output(call, 0, build_reshape(call->b, x, shape));
}

static void import_transpose(Call *call) {
  Value *x = input(call, 0);
  int rank = rank_of(x);
  Ints listed = attribute_ints(call, "perm");
  Shape order = resolve_axis_list(call->cx, listed, rank);
  require_count(call->cx, "perm", order.rank, rank);
  for (int axis = 0; listed.count == 0 && axis < rank; axis++) order.dims[axis] = rank - 1 - axis;
  set_output(call, 0, build_transpose(call->b, x, order));
}

static void import_expand(Call *call) {
  Value *x = input(call, 0);
  Shape shape = shape_of_ints(call->cx, known_ints(call, 1, "shape"));
  shape_check(call->cx, shape);
  set_output(call, 0, build_broadcast(call->b, x, shape_broadcast(call->cx, x->shape, shape)));
}

// Each axis that repeats gets one before it, along which the input is broadcast.
static void import_tile(Call *call) {
  Context *cx = call->cx;
  Builder *b = call->b;
  Value *x = input(call, 0);
  Shape times = shape_of_ints(cx, known_ints(call, 1, "repeats"));
  require_count(cx, "repeats", times.rank, rank_of(x));
  shape_check(cx, times);
  Shape spaced = {0}, copied = {0}, tiled = x->shape;
  for (int axis = 0; axis < rank_of(x); axis++) {
    if (times.dims[axis] != 1) {
      shape_push(cx, &spaced, 1);
      shape_push(cx, &copied, times.dims[axis]);
    }
    shape_push(cx, &spaced, extent_of(x, axis));
    shape_push(cx, &copied, extent_of(x, axis));
    tiled.dims[axis] = checked_mul(cx, extent_of(x, axis), times.dims[axis]);
  }
  Value *copies = build_broadcast(b, build_reshape(b, x, spaced), copied);
  set_output(call, 0, build_reshape(b, copies, tiled));
}

static int64_t count_blocks(Context *cx, const Value *x, int axis, int64_t block) {
  if (extent_of(x, axis) % block != 0)
    fail(cx, "axis %d of %s is not a multiple of %" PRId64, axis, shape_text(cx, x->shape), block);
  return extent_of(x, axis) / block;
}

static void import_depth_to_space(Call *call) {
  Builder *b = call->b;
  Value *x = ranked_input(call, 0, "input", 4, 4);
  int64_t side = attribute_count(call, "blocksize");
  int64_t n = extent_of(x, 0), c = count_blocks(call->cx, x, 1, side * side);
  int64_t h = extent_of(x, 2), w = extent_of(x, 3);
  bool channel_first = ATTRIBUTE_CHOICE(call, "mode", "DCR", "CRD");
  x = build_reshape(b, x,
                    channel_first ? SHAPE(n, c, side, side, h, w) : SHAPE(n, side, side, c, h, w));
  x = build_transpose(b, x, channel_first ? SHAPE(0, 1, 4, 2, 5, 3) : SHAPE(0, 3, 4, 1, 5, 2));
  set_output(call, 0, build_reshape(b, x, SHAPE(n, c, h * side, w * side)));
}

static void import_space_to_depth(Call *call) {
  Builder *b = call->b;
  Value *x = ranked_input(call, 0, "input", 4, 4);
  int64_t side = attribute_count(call, "blocksize"), n = extent_of(x, 0), c = extent_of(x, 1);
  int64_t h = count_blocks(call->cx, x, 2, side), w = count_blocks(call->cx, x, 3, side);
  x = build_reshape(b, x, SHAPE(n, c, h, side, w, side));
  x = build_transpose(b, x, SHAPE(0, 3, 5, 1, 2, 4));
  set_output(call, 0, build_reshape(b, x, SHAPE(n, c * side * side, h, w)));
}

const Operator reshape_operators[] = {
    {"DepthToSpace", 1, 1, 1, TYPES_ANY, import_depth_to_space},
    {"Expand", 8, 2, 2, TYPES_ANY, import_expand},
    {"Flatten", 1, 1, 1, TYPES_ANY, import_flatten},
    {"Reshape", 1, 2, 2, TYPES_ANY, import_reshape},
    {"Shape", 1, 1, 1, TYPES_ANY, import_shape},
    {"Size", 1, 1, 1, TYPES_ANY, import_size},
    {"SpaceToDepth", 1, 1, 1, TYPES_ANY, import_space_to_depth},
    {"Squeeze", 1, 1, 2, TYPES_ANY, import_squeeze},
    {"Tile", 1, 2, 2, TYPES_ANY, import_tile},
    {"Transpose", 1, 1, 1, TYPES_ANY, import_transpose},
    {"Unsqueeze", 1, 1, 2, TYPES_ANY, import_unsqueeze},
    {0},
};
