// Cutting tensors up, joining them and padding them.
#include "frontend/flags.h"
#include "frontend/ops/compose.h"
#include "frontend/sizes/element.h"

// Slice.

// A start or an end as ONNX gives it: a negative one counts from the end, and either is clamped.
typedef struct {
  bool is_settled;
  Extent extent;
  Element element; // unless it is settled
} Bound;

// The positions that one axis keeps. Going backwards, they are counted from the axis's end, so that
// all the arithmetic is that of a step forwards.
typedef struct {
  Extent length; // of the axis
  int64_t stride;
  bool backwards;
  Bound start, end;
} Cut;

static int bound_count(Call *call, const char *what, int slot) {
  return has_moved(call, what, slot, call->op->variant)
             ? list_length(call, slot, what, TYPES_INTEGER)
             : attribute_ints(call, what).count;
}

static Bound read_bound(Call *call, const char *what, int slot, int index) {
  if (!has_input(call, slot))
    return (Bound){true, extent_from(attribute_ints(call, what).items[index])};
  Bound bound = {.element = {input(call, slot), index}};
  bound.is_settled = element_settled(call, bound.element, &bound.extent);
  return bound;
}

// A settled bound, as a position that is not yet clamped to the axis.
static Extent position_of(const Cut *cut, Extent bound) {
  bound = extent_clamp(bound, -2 * MAX_ELEMENTS, 2 * MAX_ELEMENTS);
  const Extent is_negative = extent_clamp(extent_negate(bound), 0, 1);
  const Extent position = extent_mul_add(is_negative, cut->length, bound);
  return cut->backwards ? extent_sub(extent_sub(cut->length, 1), position) : position;
}

// ONNX clamps a start that is before the axis to its first element, even going backwards.
static Extent last_start(const Cut *cut) {
  return extent_max(extent_sub(cut->length, cut->backwards), 0);
}

// The same for any bound, computed in the run and clamped from 0 to `last`.
static Value *build_position(Builder *b, const Cut *cut, Bound bound, Extent last) {
  if (bound.is_settled) return size_value(b, extent_clamp(position_of(cut, bound.extent), 0, last));
  Value *given = build_element(b, bound.element), *zero = integer(b, 0);
  Value *from_end = add(b, given, size_value(b, cut->length));
  Value *position = choose(b, less(b, given, zero), from_end, given);
  if (cut->backwards)
    position = sub(b, size_value(b, extent_sub(cut->length, 1)),
                   build_binary(b, OP_MAX, position, integer(b, -1)));
  return build_ternary(b, OP_CLAMP, position, zero, size_value(b, last));
}

static Extent position_extent(Call *call, const Cut *cut, Bound bound, Extent last) {
  if (bound.is_settled) return position_of(cut, bound.extent);
  return count_extent(call, build_position(call->b, cut, bound, last),
                      element_name(call, bound.element), 0, last);
}

// Whether the data moves both bounds together, as in table[p : p + 4].
static bool is_window(Call *call, const Cut *cut, Extent *out_span) {
  Inquiry inquiry = inquiry_new(call);
  if (cut->start.is_settled || cut->end.is_settled ||
      !element_difference(&inquiry, cut->end.element, cut->start.element, out_span))
    return false;
  if (cut->backwards) *out_span = extent_negate(*out_span);
  return extent_at_most(0, *out_span) && !extent_below(cut->length, *out_span);
}

// A window keeps its size, so the run fails at a position where ONNX would give another. With a
// --bound, it is measured instead.
static Extent window_count(Call *call, Value *found, Extent count, const char *axis_text) {
  Context *cx = call->cx;
  const char *name = output_size_name(call, 0);
  if (bound_for(call->site->importer, name) != NO_CEILING)
    return count_extent(call, found, name, 0, extent_largest(count));
  build_check(call->b, equal(call->b, found, size_value(call->b, count)),
              pool_format(cx, "its window of %s leaves %s; to let it be shorter, compile with %s",
                          extent_text(cx, count), axis_text,
                          flag_text(cx, "--bound", name, extent_text(cx, extent_largest(count)))));
  return count;
}

static Value *take_window(Call *call, Value *x, int axis, const Cut *cut, Extent span) {
  Builder *b = call->b;
  Value *first = build_position(b, cut, cut->start, last_start(cut));
  Value *end = build_position(b, cut, cut->end, cut->length);
  Value *found = build_with_number(b, OP_MAX, sub(b, end, first), 0);
  if (cut->stride > 1)
    found = divide(b, add(b, found, integer(b, cut->stride - 1)), integer(b, cut->stride));
  const Extent count =
      window_count(call, found, extent_ceil_div(span, cut->stride),
                   pool_format(call->cx, "axis %d of %s", axis, shape_text(call->cx, x->shape)));
  Value *positions = add(b, mul(b, build_iota(b, 1, 0, count), integer(b, cut->stride)), first);
  if (cut->backwards) positions = sub(b, size_value(b, extent_sub(cut->length, 1)), positions);
  return build_gather(b, x, axis, VALUES(positions));
}

static void cut_axis(Call *call, const Cut *cut, int axis, SliceAttributes *slice) {
  const Extent start = extent_max(position_extent(call, cut, cut->start, last_start(cut)), 0);
  const Extent end = extent_min(position_extent(call, cut, cut->end, cut->length), cut->length);
  const Extent first = extent_min(start, last_start(cut));
  const Extent span = extent_max(extent_sub(end, cut->backwards ? first : start), 0);
  const Extent count = slice->extents.dims[axis] = extent_ceil_div(span, cut->stride);
  if (count != 0)
    slice->starts.dims[axis] =
        cut->backwards ? extent_sub(extent_sub(cut->length, 1), first) : first;
  if (count > 1) slice->steps.dims[axis] = cut->backwards ? -cut->stride : cut->stride;
}

// Clamped bounds keep the slice within `x`, even where the builder cannot prove it.
static Value *build_clamped_slice(Builder *b, Value *x, const SliceAttributes *slice) {
  const int requirements = b->region->requirements.count;
  x = build_slice(b, x, slice->starts, slice->steps, slice->extents);
  b->region->requirements.count = requirements;
  return x;
}

// The variant is the first opset in which the bounds are inputs.
static void import_slice(Call *call) {
  Context *cx = call->cx;
  Value *x = input(call, 0);
  if (!has_input(call, 1)) require_attribute(call, "starts");
  const int count = bound_count(call, "starts", 1), ends = bound_count(call, "ends", 2);
  const Ints listed = moved_ints(call, "axes", 3, call->op->variant);
  const Ints steps = known_ints(call, 4, "steps");
  const Shape axes = resolve_axis_list(cx, listed, rank_of(x));
  if (listed.count || count > axes.rank) require_count(cx, "starts", count, axes.rank);
  require_count(cx, "ends", ends, count);
  if (steps.count) require_count(cx, "steps", steps.count, count);

  SliceAttributes slice = {shape_filled(rank_of(x), 0), shape_filled(rank_of(x), 1), x->shape};
  for (int i = 0; i < count; i++) {
    const int axis = permutation_axis(&axes, i);
    const int64_t step = steps.count ? max_i64(steps.items[i], -INT64_MAX) : 1;
    if (step == 0) fail(cx, "the step along axis %d is zero", axis);
    Cut cut = {extent_of(x, axis), min_i64(step < 0 ? -step : step, MAX_ELEMENTS), step < 0};
    cut.start = read_bound(call, "starts", 1, i);
    cut.end = read_bound(call, "ends", 2, i);
    Extent span;
    if (is_window(call, &cut, &span)) {
      x = take_window(call, x, axis, &cut, span);
      slice.extents.dims[axis] = extent_of(x, axis);
    } else {
      cut_axis(call, &cut, axis, &slice);
    }
  }
  set_output(call, 0, build_clamped_slice(call->b, x, &slice));
}

// Split and Concat.

// From opset 18 on, the last part may be shorter.
static Extents even_parts(Call *call, Extent extent) {
  const int count = call->output_count;
  attribute_within(call, "num_outputs", count, count, count);
  const char *cause = pool_format(call->cx, "cannot split an extent of %s into %d equal parts",
                                  extent_text(call->cx, extent), count);
  if (count == 0) fail(call->cx, "%s", cause);
  const bool are_equal = call->opset < 18;
  const Extent each = are_equal ? extent_div(extent, count) : extent_ceil_div(extent, count);
  if (are_equal) build_require_equal(call->b, extent, extent_mul(each, count), "%s", cause);
  Extents parts = {0};
  for (int i = 0; i < count; i++) {
    const Extent left = extent_max(extent_sub(extent, extent_mul(i, each)), 0);
    PUSH(call->cx, &parts, are_equal ? each : i == count - 1 ? left : extent_min(each, left));
  }
  return parts;
}

static Extents split_parts(Call *call, Extent extent) {
  Extents parts = {0};
  if (has_moved(call, "split", 1, 13)) {
    const int count = list_length(call, 1, "split", TYPES_INTEGER);
    for (int i = 0; i < count; i++) PUSH(call->cx, &parts, input_extent(call, 1, i, 0, extent));
  } else {
    parts = moved_extents(call, "split", 1, 13, 0);
  }
  if (parts.count == 0) return even_parts(call, extent);
  require_count(call->cx, "split", parts.count, call->output_count);
  Extent total = 0;
  for (int i = 0; i < parts.count; i++) {
    const Extent most = extent_varies(total) ? extent : extent_sub(extent, total);
    total = extent_add(total, require_extent(call, "a part's length", parts.items[i], 0, most));
  }
  build_require_equal(call->b, total, extent, "the parts add up to %s, but the axis has %s",
                      extent_text(call->cx, total), extent_text(call->cx, extent));
  return parts;
}

static void import_split(Call *call) {
  Value *x = input(call, 0);
  const int rank = rank_of(x), axis = attribute_axis(call, 0, rank);
  const Extents parts = split_parts(call, extent_of(x, axis));
  SliceAttributes slice = {shape_filled(rank, 0), shape_filled(rank, 1), x->shape};
  for (int i = 0; i < parts.count; i++) {
    slice.extents.dims[axis] = parts.items[i];
    if (wants_output(call, i)) set_output(call, i, build_clamped_slice(call->b, x, &slice));
    slice.starts.dims[axis] = extent_add(slice.starts.dims[axis], parts.items[i]);
  }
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

// Pad.

typedef enum { PAD_CONSTANT, PAD_REFLECT, PAD_EDGE, PAD_WRAP } PadMode;

// Pads with elements of `x` itself, after any cropping.
static Value *pad_from_within(Builder *b, Value *x, Shape before, Shape after, PadMode mode) {
  Value *positions[MAX_RANK] = {0};
  for (int axis = 0; axis < rank_of(x); axis++) {
    const Extent front = extent_max(before.dims[axis], 0), back = extent_max(after.dims[axis], 0);
    const Extent cropped = extent_sub(front, before.dims[axis]);
    const Extent extent =
        extent_add(extent_sub(extent_of(x, axis), cropped), extent_min(after.dims[axis], 0));
    const Extent growth = extent_add(front, back);
    build_require_at_most(b, extent_min(growth, 1), extent,
                          "nothing is left of axis %d to pad from", axis);
    x = build_narrow(b, x, axis, cropped, extent);
    if (growth == 0) continue;
    Value *at = sub(b, build_iota(b, 1, 0, extent_add(extent, growth)), size_value(b, front));
    Value *last = size_value(b, extent_sub(extent, 1));
    positions[axis] = mode == PAD_REFLECT ? reflected(b, at, extent, false)
                      : mode == PAD_EDGE  ? build_ternary(b, OP_CLAMP, at, integer(b, 0), last)
                                          : build_binary(b, OP_MOD, at, size_value(b, extent));
    if (mode == PAD_WRAP) continue;
    const int64_t most_front = extent_largest(front);
    on_course(b, positions[axis],
              (Course){1, 1, -most_front - 2 * extent_largest(back), most_front});
  }
  return take_each_axis(b, x, positions);
}

static void import_pad(Call *call) {
  Context *cx = call->cx;
  Builder *b = call->b;
  Value *x = input(call, 0);
  PadMode mode = ATTRIBUTE_CHOICE(call, "mode", "constant", "reflect", "edge", "wrap");
  Extents pads = moved_extents(call, "pads", 1, 11, 0);
  Shape axes = resolve_axis_list(cx, known_ints(call, 3, "axes"), rank_of(x));
  require_count(cx, "pads", pads.count, 2 * axes.rank);
  Shape before = shape_filled(rank_of(x), 0), after = before;
  for (int i = 0; i < pads.count; i++)
    (i < axes.rank ? &before : &after)->dims[permutation_axis(&axes, i % axes.rank)] =
        require_extent(call, "a pad", pads.items[i], -MAX_ELEMENTS, MAX_ELEMENTS);
  if (mode != PAD_CONSTANT) {
    set_output(call, 0, pad_from_within(b, x, before, after, mode));
    return;
  }
  bool has_fill = has_input(call, 2) && shape_count(input(call, 2)->shape) != 0;
  Value *fill = has_fill ? scalar_input(call, 2, "constant_value")
                         : like(b, x, attribute_float(call, "value", 0));
  set_output(call, 0, padded(b, x, before, after, fill));
}

static void import_center_crop_pad(Call *call) {
  Value *x = input(call, 0);
  Shape axes = resolve_axis_list(call->cx, attribute_ints(call, "axes"), rank_of(x));
  Shape sizes = shape_input(call, 1, "shape");
  require_count(call->cx, "shape", sizes.rank, axes.rank);
  Shape before = shape_filled(rank_of(x), 0), after = before;
  SliceAttributes slice = {before, shape_filled(rank_of(x), 1), x->shape};
  for (int i = 0; i < axes.rank; i++) {
    const int axis = permutation_axis(&axes, i);
    const Extent kept = extent_min(sizes.dims[i], extent_of(x, axis));
    const Extent growth = extent_sub(sizes.dims[i], kept);
    slice.starts.dims[axis] = extent_div(extent_sub(extent_of(x, axis), kept), 2);
    slice.extents.dims[axis] = kept;
    before.dims[axis] = extent_div(growth, 2);
    after.dims[axis] = extent_sub(growth, before.dims[axis]);
  }
  x = build_clamped_slice(call->b, x, &slice);
  set_output(call, 0, build_pad(call->b, x, before, after, like(call->b, x, 0)));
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
