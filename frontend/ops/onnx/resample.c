// The arithmetic of a Resize. Small tables say where each output element comes from, one axis at a
// time, which leaves gathers and a weighted sum. The tables fold wherever the sizes are fixed.
//
// Coordinates are computed in float32, as ONNX Runtime computes them, so that ties fall alike.
#include "frontend/ops/onnx/resize.h"

#include <math.h>

// Up to this many taps are separate gathers, which one elementwise loop then sums.
enum { MAX_SEPARATE_TAPS = 4 };
enum { MAX_BLENDED_TAPS = 16 }; // over all axes

static bool is_cropped(const ResizedAxis *axis) {
  return axis->crop_start != 0 || axis->crop_end != 1;
}

static bool is_resized(const ResizedAxis *axis) {
  double scale = 0;
  return axis->from != axis->to || !value_is_number(axis->scale, &scale) || scale != 1 ||
         is_cropped(axis);
}

// Coordinates.

static Value *mapped(const Resize *resize, const ResizedAxis *axis, Value *x) {
  Builder *b = resize->b;
  Value *from = build_extent(b, TYPE_F32, axis->from), *to = build_extent(b, TYPE_F32, axis->to);
  Value *last = offset_by(b, from, -1), *steps = offset_by(b, to, -1);
  Value *has_steps = less(b, like(b, to, 1), to);
  Value *far = divide(b, offset_by(b, x, 0.5), axis->scale), *centered = offset_by(b, far, -0.5);
  switch (resize->mapping) {
  case HALF_PIXEL: return centered;
  case HALF_PIXEL_SYMMETRIC: {
    Value *unused = sub(b, like(b, to, 1), divide(b, to, mul(b, axis->scale, from)));
    return add(b, centered, mul(b, scaled_by(b, from, 0.5), unused));
  }
  case PYTORCH_HALF_PIXEL: return zero_unless(b, has_steps, centered);
  case ALIGN_CORNERS: return zero_unless(b, has_steps, divide(b, mul(b, x, last), steps));
  case ASYMMETRIC: return divide(b, x, axis->scale);
  case TF_HALF_PIXEL: return far;
  default: {
    Value *along = mul(b, scaled_by(b, x, axis->crop_end - axis->crop_start), last);
    along = add(b, scaled_by(b, last, axis->crop_start), divide(b, along, steps));
    return choose(b, has_steps, along, scaled_by(b, last, (axis->crop_start + axis->crop_end) / 2));
  }
  }
}

// float64 [to]. In a run that keeps the size and the scale is 1, nothing moves.
static Value *source_coordinates(const Resize *resize, const ResizedAxis *axis) {
  Builder *b = resize->b;
  Value *own = build_cast(b, build_iota(b, 1, 0, axis->to), TYPE_F32),
        *x = mapped(resize, axis, own);
  if (!is_cropped(axis) && !extent_differs(axis->from, axis->to)) {
    Value *keeps_size = equal(b, size_value(b, axis->from), size_value(b, axis->to));
    x = choose(b, both(b, keeps_size, build_with_number(b, OP_EQUAL, axis->scale, 1)), own, x);
  }
  return build_cast(b, x, TYPE_F64);
}

static Value *nearest_inside(Builder *b, const ResizedAxis *axis, Value *positions) {
  return clamped_to_extent(b, positions, 0, extent_sub(axis->from, 1));
}

// Where the sizes keep close to a whole ratio, every mapping takes position p to within one element
// before p * from / to, and one step of p after it. A filter of that radius reads around there.
static Course course_of(const ResizedAxis *axis, Extent radius) {
  enum { MOST_DRIFT = 64, MAX_EXACT_EXTENT = 1 << 16 }; // beyond which float32 is too coarse
  const int64_t from = extent_largest(axis->from), to = extent_largest(axis->to);
  if (is_cropped(axis) || extent_varies(radius) || min_i64(from, to) < 1 ||
      max_i64(from, to) > MAX_EXACT_EXTENT)
    return (Course){0};
  Course course = {max_i64((from + to / 2) / to, 1), max_i64((to + from / 2) / from, 1)};
  if (course.scale > 1 && course.divisor > 1) return (Course){0};
  double scale = 0;
  if (!axis->is_stretched && !(value_is_number(axis->scale, &scale) &&
                               scale * (double)course.scale == (double)course.divisor))
    return (Course){0};
  const Extent drift =
      extent_sub(extent_mul(axis->from, course.divisor), extent_mul(axis->to, course.scale));
  const int64_t margin = extent_magnitude(drift) + extent_number(radius) * course.divisor;
  course.low = -margin;
  course.high = course.scale + margin;
  return extent_magnitude(drift) <= MOST_DRIFT ? course : (Course){0};
}

// The nearest element.

static Value *rounded(const Resize *resize, const ResizedAxis *axis, Value *x) {
  Builder *b = resize->b;
  switch (resize->rounding) {
  case PREFER_FLOOR: return build_unary(b, OP_CEIL, offset_by(b, x, -0.5));
  case PREFER_CEIL: return build_unary(b, OP_FLOOR, offset_by(b, x, 0.5));
  case FLOOR: return build_unary(b, OP_FLOOR, x);
  case CEIL: return build_unary(b, OP_CEIL, x);
  default: {
    Value *shrinks = build_with_number(b, OP_LESS, axis->scale, 1),
          *up = build_unary(b, OP_CEIL, x);
    return choose(b, shrinks, up, build_unary(b, OP_FLOOR, x));
  }
  }
}

// float64 [to]
static Value *nearest_sources(const Resize *resize, const ResizedAxis *axis) {
  return nearest_inside(resize->b, axis, rounded(resize, axis, source_coordinates(resize, axis)));
}

// Even a whole factor is a gather: a broadcast would have to be copied out, and would lose the
// image's channel order on the way.
static Value *resize_nearest(const Resize *resize, Value *x) {
  Builder *b = resize->b;
  Value *positions[MAX_RANK] = {0};
  for (int i = 0; i < rank_of(x); i++) {
    const ResizedAxis *axis = &resize->axes[i];
    if (is_resized(axis))
      positions[i] =
          on_course(b, build_cast(b, nearest_sources(resize, axis), TYPE_I64), course_of(axis, 1));
  }
  return take_each_axis(b, x, positions);
}

// Filters.

static Value *filter_weights(const Resize *resize, Value *distances) {
  Builder *b = resize->b;
  Value *x = build_unary(b, OP_ABS, distances);
  if (resize->filter == LINEAR) return build_unary(b, OP_RELU, sub(b, like(b, x, 1), x));
  double a = resize->cubic_a;
  Value *inner = offset_by(b, scaled_by(b, x, a + 2), -(a + 3));
  inner = offset_by(b, mul(b, mul(b, inner, x), x), 1);
  Value *outer = offset_by(b, mul(b, offset_by(b, x, -5), x), 8);
  outer = scaled_by(b, offset_by(b, mul(b, outer, x), -4), a);
  outer = zero_unless(b, build_with_number(b, OP_LESS, x, 2), outer);
  return choose(b, build_with_number(b, OP_LESS_EQUAL, x, 1), inner, outer);
}

// Against aliasing, the filter widens by as much as the axis shrinks. A scale that varies is at
// least (to - 1/2) / from, and taps to spare have no weight.
static Extent filter_radius(const Resize *resize, const ResizedAxis *axis) {
  const int64_t plain = resize->filter == CUBIC ? 2 : 1;
  double scale = 1;
  if (!resize->antialias || value_is_number(axis->scale, &scale))
    return (int64_t)fmin(ceil((double)plain / fmin(scale, 1)), (double)MAX_PARAMETER);
  if (axis->is_stretched && extent_at_most(axis->from, axis->to)) return plain;
  Extent halves = extent_max(extent_mul_add(2, axis->to, -1), 1);
  return extent_max(extent_ceil_div(extent_mul(2 * plain, axis->from), halves), plain);
}

// The weights [taps, positions] of the elements at `sources`, for outputs at `centers`.
static Value *tap_weights(const Resize *resize, const ResizedAxis *axis, Value *sources,
                          Value *centers, DType type) {
  Builder *b = resize->b;
  Value *distances = sub(b, sources, centers);
  if (resize->antialias)
    distances =
        mul(b, distances, build_cast(b, build_with_number(b, OP_MIN, axis->scale, 1), TYPE_F64));
  Value *weights = filter_weights(resize, distances);
  if (resize->exclude_outside)
    weights = zero_unless(b, equal(b, sources, nearest_inside(b, axis, sources)), weights);
  weights = divide_unless_zero(b, weights, build_reduce(b, OP_ADD, weights, axis_bit(0)));
  return build_cast(b, weights, type);
}

// float64 [taps, positions]: each of `middles`, plus each number from `low` to `high`.
static Value *neighbours(Builder *b, Value *middles, Extent low, Extent high) {
  Value *taps = build_cast(b, build_iota(b, 2, 0, extent_add(extent_sub(high, low), 1)), TYPE_F64);
  return add(b, middles, add(b, taps, build_extent(b, TYPE_F64, low)));
}

static Value *filter_axis(const Resize *resize, Value *x, int i) {
  Builder *b = resize->b;
  const ResizedAxis *axis = &resize->axes[i];
  DType type = x->type == TYPE_F64 ? TYPE_F64 : TYPE_F32;
  Extent radius = filter_radius(resize, axis);
  Value *centers = source_coordinates(resize, axis);
  Value *sources = neighbours(b, build_unary(b, OP_FLOOR, centers), extent_sub(1, radius), radius);
  Value *weights = tap_weights(resize, axis, sources, centers, type);
  sources = build_cast(b, nearest_inside(b, axis, sources), TYPE_I64);
  int rank = rank_of(x);
  Extent taps = extent_of(sources, 0);
  if (extent_varies(taps) || extent_number(taps) > MAX_SEPARATE_TAPS) {
    Value *terms = build_cast(b, take(b, x, i, sources), type);
    terms = mul(b, terms, placed_at(b, weights, i, rank + 1));
    return build_squeeze(b, build_reduce(b, OP_ADD, terms, axis_bit(i)), axis_bit(i));
  }
  Value *total = NULL;
  for (int tap = 0; tap < extent_number(taps); tap++) {
    Value *own = on_course(b, build_pick(b, sources, 0, tap), course_of(axis, radius));
    Value *term = build_cast(b, take(b, x, i, own), type);
    Value *weight = placed_at(b, build_pick(b, weights, 0, tap), i, rank);
    total = accumulate(b, total, mul(b, term, weight));
  }
  return total;
}

// Axes shrink from the outermost in and then grow from the innermost out, so that what lies between
// is small and the gathers that pick single elements have the fewest to pick.
static Value *filter_each_axis(const Resize *resize, Value *x) {
  int rank = rank_of(x);
  for (int turn = 0; turn < 2 * rank; turn++) {
    int i = turn < rank ? turn : 2 * rank - 1 - turn;
    const ResizedAxis *axis = &resize->axes[i];
    bool shrinks = extent_largest(axis->to) < extent_largest(axis->from);
    if (is_resized(axis) && shrinks == (turn < rank)) x = filter_axis(resize, x, i);
  }
  return x;
}

// Slight resizes.
//
// A U-Net brings an image to the size of its skip connection, which is the same or one more. With
// fixed sizes that is usually nothing at all, so where they vary it must cost little. Every output
// then lies within a known few elements of its own position, and the whole is one blend, which
// keeps nothing in between and can be tiled.

// Along a long axis, float32 may put a coordinate just outside its window. A filter then loses a
// weight of next to nothing, but the nearest element would be lost whole.
static bool stays_near(const Resize *resize, const ResizedAxis *axis) {
  enum { MAX_EXACT_EXTENT = 1600 }; // three roundings stay below the margin of 1/2 / extent
  if (resize->filter == NEAREST && extent_largest(axis->to) > MAX_EXACT_EXTENT) return false;
  return axis->is_stretched && resize->mapping != TF_HALF_PIXEL && resize->mapping != TF_CROP &&
         (!resize->antialias || extent_at_most(axis->from, axis->to));
}

// The coordinate of output p lies from p to p + from - to. False if the window would be large.
static bool find_blend_window(const Resize *resize, const Value *x, Window *out) {
  int rank = rank_of(x) - 2;
  if (!dtype_is_float(x->type) || rank < 1 || rank > MAX_SPATIAL || is_resized(&resize->axes[0]) ||
      is_resized(&resize->axes[1]))
    return false;
  *out = (Window){rank, {1, 1, 1}, {1, 1, 1}, {1, 1, 1}};
  int64_t taps = 1;
  bool varies = false;
  for (int i = 0; i < rank; i++) {
    const ResizedAxis *axis = &resize->axes[2 + i];
    if (!is_resized(axis)) continue;
    if (!stays_near(resize, axis)) return false;
    const Extent drift = extent_sub(axis->from, axis->to);
    const int64_t margin = resize->filter == CUBIC;
    const int64_t low = min_i64(extent_least(drift), 0) - margin,
                  high = max_i64(extent_largest(drift), 0) + margin;
    out->size[i] = high - low + 1;
    out->pad_begin[i] = -low;
    out->pad_end[i] = extent_sub(high, drift);
    taps *= min_i64(out->size[i], MAX_BLENDED_TAPS + 1);
    varies |= extent_varies(axis->from) || extent_varies(axis->to);
  }
  return varies && taps <= MAX_BLENDED_TAPS;
}

static Value *blended(const Resize *resize, Value *x, Window window) {
  Builder *b = resize->b;
  Value *inputs[BLEND_INPUTS] = {x};
  for (int i = 0; i < window.rank; i++) {
    const ResizedAxis *axis = &resize->axes[2 + i];
    if (!is_resized(axis)) continue;
    Value *own = build_cast(b, build_iota(b, 1, 0, axis->to), TYPE_F64);
    Extent low = extent_negate(window.pad_begin[i]);
    Value *sources = neighbours(b, own, low, extent_add(low, window.size[i] - 1));
    inputs[BLEND_WEIGHTS + i] =
        resize->filter == NEAREST
            ? build_cast(b, equal(b, sources, nearest_sources(resize, axis)), x->type)
            : tap_weights(resize, axis, sources, source_coordinates(resize, axis), x->type);
  }
  return build_node(b, PRIM_BLEND, &(Attributes){.blend = window}, (Values){inputs, BLEND_INPUTS})
      .items[0];
}

// The whole.

static Value *resize_filtered(const Resize *resize, Value *x) {
  Builder *b = resize->b;
  DType type = x->type;
  Value *y = dtype_is_float(type) || dtype_size(type) < 4 ? x : build_cast(b, x, TYPE_F64);
  y = filter_each_axis(resize, y);
  if (!dtype_is_float(type) && y != x) {
    Value *low = build_scalar(b, y->type, scalar_cast(type, y->type, dtype_lowest(type)));
    Value *high = build_scalar(b, y->type, scalar_cast(type, y->type, dtype_highest(type)));
    y = build_ternary(b, OP_CLAMP, build_unary(b, OP_ROUND, y), low, high);
  }
  return build_cast(b, y, type);
}

// A crop may reach outside the input, and finds the fill there.
static Value *extrapolated(const Resize *resize, Value *y) {
  Builder *b = resize->b;
  for (int i = 0; i < rank_of(y); i++) {
    const ResizedAxis *axis = &resize->axes[i];
    if (!is_cropped(axis)) continue;
    Value *inside =
        within_extent(b, source_coordinates(resize, axis), 0, extent_sub(axis->from, 1));
    y = choose(b, placed_at(b, inside, i, rank_of(y)), y, like(b, y, resize->fill));
  }
  return y;
}

Value *resampled(const Resize *resize, Value *x) {
  Shape shape = x->shape;
  for (int i = 0; i < shape.rank; i++) shape.dims[i] = resize->axes[i].to;
  shape_check(resize->call->cx, shape);
  if (shape_count(shape) == 0) return build_filled(resize->b, x->type, shape, 0);
  for (int i = 0; i < shape.rank; i++)
    if (resize->axes[i].from != resize->axes[i].to)
      build_require_at_most(resize->b, extent_min(shape_count(shape), 1), resize->axes[i].from,
                            "an empty tensor cannot be enlarged");
  Window window;
  if (find_blend_window(resize, x, &window)) return blended(resize, x, window);
  return extrapolated(resize, resize->filter == NEAREST ? resize_nearest(resize, x)
                                                        : resize_filtered(resize, x));
}
