// Operators that ask for a shape or give the same elements another. They are views, and compute
// nothing.
#include "frontend/ops/compose.h"
#include "frontend/sizes/element.h"

#include <inttypes.h>

static int64_t clamp_to_rank(int64_t axis, int rank) {
  return axis < 0 ? max_i64(axis + rank, 0) : min_i64(axis, rank);
}

static void import_shape(Call *call) {
  Shape shape = input(call, 0)->shape;
  int64_t start = clamp_to_rank(attribute_int(call, "start", 0), shape.rank);
  int64_t end = clamp_to_rank(attribute_int(call, "end", shape.rank), shape.rank);
  set_output(call, 0, build_sizes(call->b, SHAPE(max_i64(end - start, 0)), shape.dims + start));
}

static void import_size(Call *call) {
  set_output(call, 0, size_value(call->b, shape_count(input(call, 0)->shape)));
}

// A shape in input 1. Entries that depend on the data are left as 1.
typedef struct {
  Shape shape;
  Axes unknown;
} Target;

static Element target_entry(Call *call, int axis) { return (Element){input(call, 1), axis}; }

static Target read_target(Call *call) {
  const int rank = list_length(call, 1, "shape", TYPES_INTEGER);
  Target target = {0};
  for (int axis = 0; axis < rank; axis++) {
    Extent extent;
    const bool is_settled = element_settled(call, target_entry(call, axis), &extent);
    shape_push(call->cx, &target.shape, is_settled ? extent : 1);
    if (!is_settled) target.unknown |= axis_bit(axis);
  }
  return target;
}

// An entry whose effect is known all the same is not measured. The run checks that it is one of the
// ways to say that.
static void check_entry(Call *call, int axis, Extents spellings, const Value *x) {
  Builder *b = call->b;
  Value *entry = build_element(b, target_entry(call, axis));
  Value *listed = build_sizes(b, SHAPE(spellings.count), spellings.items);
  build_check(b, build_reduce(b, OP_MAX, equal(b, entry, listed), axis_bit(0)),
              pool_format(call->cx, "entry %d of its shape does not fit %s", axis,
                          shape_text(call->cx, x->shape)));
}

// The axis that takes what the others leave: that of the -1, or else the last unknown one.
static int inferred_axis(Context *cx, const Target *target) {
  int inferred = -1;
  for (int axis = 0; axis < target->shape.rank; axis++) {
    if (target->shape.dims[axis] != -1) continue;
    if (inferred >= 0) fail(cx, "the shape %s has more than one -1", shape_text(cx, target->shape));
    inferred = axis;
  }
  for (int axis = target->shape.rank - 1; inferred < 0 && axis >= 0; axis--)
    if (axes_have(target->unknown, axis)) inferred = axis;
  return inferred;
}

// Only a fixed 0 copies the input's extent. A size that varies and comes out as 0 means 0, as the
// model's author did.
static void import_reshape(Call *call) {
  Context *cx = call->cx;
  Value *x = moved_input(call);
  const Target asked = read_target(call);
  const int copied = attribute_flag(call, "allowzero", false) ? 0 : rank_of(x);
  const int inferred = inferred_axis(cx, &asked);
  Shape shape = asked.shape;
  for (int axis = 0; axis < shape.rank; axis++) {
    if (axis == inferred)
      shape.dims[axis] = 1;
    else if (axes_have(asked.unknown, axis))
      shape.dims[axis] = element_extent(call, target_entry(call, axis), 0, NO_CEILING);
    else if (shape.dims[axis] == 0 && axis < copied)
      shape.dims[axis] = extent_of(x, axis);
  }
  shape_check(cx, shape);
  const Extent count = shape_count(x->shape), stated = shape_count(shape);
  if (inferred >= 0) shape.dims[inferred] = extent_div(count, stated);
  const char *cause = pool_format(cx, "cannot reshape %s to %s", shape_text(cx, x->shape),
                                  shape_text(cx, asked.unknown ? shape : asked.shape));
  if (inferred >= 0 && stated == 0) fail(cx, "%s", cause);
  build_require_equal(call->b, count, shape_count(shape), "%s", cause);
  if (inferred >= 0 && axes_have(asked.unknown, inferred)) {
    Extent spellings[] = {shape.dims[inferred], -1, 0};
    const bool is_copy = inferred < copied && shape.dims[inferred] == extent_of(x, inferred);
    check_entry(call, inferred, (Extents){spellings, 2 + is_copy}, x);
  }
  set_moved_output(call, build_reshape(call->b, x, shape));
}

static void import_flatten(Call *call) {
  Value *x = moved_input(call);
  int rank = rank_of(x), axis = (int)attribute_within(call, "axis", 1, -rank, rank);
  if (axis < 0) axis += rank;
  Shape shape = SHAPE(extent_between(x, 0, axis), extent_between(x, axis, rank));
  set_moved_output(call, build_reshape(call->b, x, shape));
}

static void import_squeeze(Call *call) {
  Value *x = moved_input(call);
  Ints listed = moved_ints(call, "axes", 1, 13);
  Axes axes = resolve_axis_set(call->cx, listed, rank_of(x));
  for (int axis = 0; axis < rank_of(x); axis++) {
    if (!axes_have(axes, axis) || extent_of(x, axis) == 1) continue;
    const char *shape = shape_text(call->cx, x->shape);
    const Extent excess = extent_sub(extent_of(x, axis), 1);
    if (listed.count) {
      build_require_equal(call->b, excess, 0, "cannot squeeze axis %d of %s", axis, shape);
      continue;
    }
    // A rank cannot vary, so an axis that may be longer stays.
    const Extent distance =
        extent_at_most(0, excess) ? excess : extent_max(excess, extent_negate(excess));
    build_require_at_most(call->b, 1, distance,
                          "it lists no axes, and would also drop axis %d of %s", axis, shape);
    axes &= ~axis_bit(axis);
  }
  set_moved_output(call, build_squeeze(call->b, x, axes));
}

static void import_unsqueeze(Call *call) {
  Value *x = moved_input(call);
  if (!has_input(call, 1)) require_attribute(call, "axes");
  Ints listed = moved_ints(call, "axes", 1, 13);
  int rank = (int)require_range(call->cx, "the rank", rank_of(x) + listed.count, 0, MAX_RANK);
  Axes axes = listed.count ? resolve_axis_set(call->cx, listed, rank) : 0;
  Shape shape = {.rank = rank};
  for (int axis = 0, from = 0; axis < rank; axis++)
    shape.dims[axis] = axes_have(axes, axis) ? 1 : extent_of(x, from++);
  set_moved_output(call, build_reshape(call->b, x, shape));
}

static void import_transpose(Call *call) {
  Value *x = moved_input(call);
  int rank = rank_of(x);
  Ints listed = attribute_ints(call, "perm");
  Shape order = resolve_axis_list(call->cx, listed, rank);
  require_count(call->cx, "perm", order.rank, rank);
  for (int axis = 0; listed.count == 0 && axis < rank; axis++) order.dims[axis] = rank - 1 - axis;
  set_moved_output(call, build_transpose(call->b, x, order));
}

static void import_expand(Call *call) {
  Builder *b = call->b;
  Value *x = input(call, 0);
  Target target = read_target(call);
  Shape *shape = &target.shape;
  for (int axis = 0; axis < shape->rank; axis++) {
    const int own_axis = axis + rank_of(x) - shape->rank;
    const Extent own = own_axis < 0 ? 1 : extent_of(x, own_axis);
    if (axes_have(target.unknown, axis) && own == 1)
      shape->dims[axis] = element_extent(call, target_entry(call, axis), 0, NO_CEILING);
    else if (axes_have(target.unknown, axis))
      check_entry(call, axis, (Extents){(Extent[]){own, 1}, 2}, x);
    if (own == 1 || shape->dims[axis] == 1 || extent_differs(own, shape->dims[axis])) continue;
    const Extent asked = shape->dims[axis];
    build_require_equal(b, own, asked, "cannot expand %s to %s", shape_text(call->cx, x->shape),
                        shape_text(call->cx, *shape));
    shape->dims[axis] = extent_preferred(own, asked);
    x = build_conform_axis(b, x, own_axis, shape->dims[axis]);
  }
  shape_check(call->cx, *shape);
  set_output(call, 0, build_broadcast(b, x, shape_broadcast(call->cx, x->shape, *shape)));
}

// Each axis that repeats gets one before it, along which the input is broadcast.
static void import_tile(Call *call) {
  Context *cx = call->cx;
  Builder *b = call->b;
  Value *x = input(call, 0);
  Shape times = shape_input(call, 1, "repeats");
  require_count(cx, "repeats", times.rank, rank_of(x));
  Shape spaced = {0}, copied = {0}, tiled = x->shape;
  for (int axis = 0; axis < rank_of(x); axis++) {
    if (times.dims[axis] != 1) {
      shape_push(cx, &spaced, 1);
      shape_push(cx, &copied, times.dims[axis]);
    }
    shape_push(cx, &spaced, extent_of(x, axis));
    shape_push(cx, &copied, extent_of(x, axis));
    tiled.dims[axis] = extent_mul(extent_of(x, axis), times.dims[axis]);
  }
  Value *copies = build_broadcast(b, build_reshape(b, x, spaced), copied);
  set_output(call, 0, build_reshape(b, copies, tiled));
}

// Conforms the axis to a whole number of them.
static Extent count_blocks(Call *call, Value **x, int axis, int64_t block) {
  const Extent extent = extent_of(*x, axis), blocks = extent_div(extent, block);
  build_require_equal(call->b, extent, extent_mul(blocks, block),
                      "axis %d of %s is not a multiple of %" PRId64, axis,
                      shape_text(call->cx, (*x)->shape), block);
  *x = build_conform_axis(call->b, *x, axis, extent_mul(blocks, block));
  return blocks;
}

static void import_depth_to_space(Call *call) {
  Builder *b = call->b;
  Value *x = ranked_input(call, 0, "input", 4, 4);
  int64_t side = attribute_count(call, "blocksize");
  Extent n = extent_of(x, 0), c = count_blocks(call, &x, 1, side * side);
  Extent h = extent_of(x, 2), w = extent_of(x, 3);
  bool channel_first = ATTRIBUTE_CHOICE(call, "mode", "DCR", "CRD");
  x = build_reshape(b, x,
                    channel_first ? SHAPE(n, c, side, side, h, w) : SHAPE(n, side, side, c, h, w));
  x = build_transpose(b, x, channel_first ? SHAPE(0, 1, 4, 2, 5, 3) : SHAPE(0, 3, 4, 1, 5, 2));
  set_output(call, 0, build_reshape(b, x, SHAPE(n, c, extent_mul(h, side), extent_mul(w, side))));
}

static void import_space_to_depth(Call *call) {
  Builder *b = call->b;
  Value *x = ranked_input(call, 0, "input", 4, 4);
  int64_t side = attribute_count(call, "blocksize");
  Extent n = extent_of(x, 0), c = extent_of(x, 1);
  Extent h = count_blocks(call, &x, 2, side);
  Extent w = count_blocks(call, &x, 3, side);
  x = build_reshape(b, x, SHAPE(n, c, h, side, w, side));
  x = build_transpose(b, x, SHAPE(0, 3, 5, 1, 2, 4));
  set_output(call, 0, build_reshape(b, x, SHAPE(n, extent_mul(c, side * side), h, w)));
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
