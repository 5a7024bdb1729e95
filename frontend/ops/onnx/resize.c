// Resize and Upsample: their attributes, and the size and scale of each axis.
#include "frontend/ops/onnx/resize.h"

#include <math.h>

static double scaled_size(float scale, int64_t size, bool to_nearest) {
  return floor((double)(scale * (float)size) + (to_nearest ? 0.5 : 0));
}

// The same as a formula, if the simplest fraction that rounds to the scale agrees with float32 at
// every size.
static bool scaled_formula(float scale, Extent size, bool to_nearest, Extent *out) {
  enum { MAX_DENOMINATOR = 1 << 12, MAX_SIZE = 1 << 24 };
  int64_t denominator = 1;
  while (denominator < MAX_DENOMINATOR &&
         (float)(rint((double)scale * (double)denominator) / (double)denominator) != scale)
    denominator++;
  const int64_t numerator = llrint((double)scale * (double)denominator);
  const int64_t half = to_nearest ? denominator / 2 : 0, largest = extent_largest(size);
  *out = extent_div(extent_mul_add(size, numerator, half), denominator);
  if (largest > MAX_SIZE) return denominator == 1;
  for (int64_t n = max_i64(extent_least(size), 0); n <= largest; n++)
    if ((n * numerator + half) / denominator != (int64_t)scaled_size(scale, n, to_nearest))
      return false;
  return true;
}

// A size that no formula gives is worked out in each run.
static void set_run_time_scale(Resize *resize, int i, Value *scale, bool to_nearest,
                               Extent ceiling) {
  Builder *b = resize->b;
  ResizedAxis *axis = &resize->axes[i];
  Value *size = build_cast(b, mul(b, scale, build_extent(b, TYPE_F32, axis->from)), TYPE_F64);
  size = build_cast(b, offset_by(b, size, to_nearest ? 0.5 : 0), TYPE_I64);
  axis->scale = scale;
  axis->to = measured_extent(resize->call, 0, size, 0, ceiling);
}

static void set_scale(Resize *resize, int i, float scale, bool to_nearest) {
  ResizedAxis *axis = &resize->axes[i];
  double largest = scaled_size(scale, extent_largest(axis->from), to_nearest);
  if (!(scale > 0 && largest <= (double)MAX_ELEMENTS))
    fail(resize->call->cx, "a scale of %g is out of range", scale);
  axis->scale = build_number(resize->b, TYPE_F32, scale);
  if (scale == 1) return;
  if (!extent_varies(axis->from))
    axis->to = (int64_t)largest;
  else if (!scaled_formula(scale, axis->from, to_nearest, &axis->to))
    set_run_time_scale(resize, i, axis->scale, to_nearest, (int64_t)largest);
}

static void set_scales(Resize *resize, Shape axes, Floats scales) {
  require_count(resize->call->cx, "scales", scales.count, axes.rank);
  for (int i = 0; i < axes.rank; i++)
    set_scale(resize, permutation_axis(&axes, i), (float)scales.items[i], false);
}

static Value *size_ratio(Builder *b, Extent to, Extent from) {
  Value *one = build_number(b, TYPE_F32, 1);
  if (from == 0 || extent_same(to, from)) return one;
  Value *divisor = build_extent(b, TYPE_F32, from);
  Value *ratio = divide(b, build_extent(b, TYPE_F32, to), divisor);
  return extent_least(from) > 0 ? ratio : choose(b, build_cast(b, divisor, TYPE_BOOL), ratio, one);
}

static void stretch_to(Resize *resize, int i, Extent size) {
  ResizedAxis *axis = &resize->axes[i];
  axis->to = extent_same(size, axis->from) ? axis->from : size;
  axis->scale = size_ratio(resize->b, size, axis->from);
  axis->is_stretched = true;
}

// The most that the listed axis `i` may become when none is to be smaller than its size.
static int64_t largest_covering(const Resize *resize, Shape axes, Shape sizes, int i) {
  const double own = (double)extent_largest(resize->axes[permutation_axis(&axes, i)].from);
  double most = (double)extent_largest(sizes.dims[i]);
  for (int k = 0; k < axes.rank; k++) {
    const int64_t least = max_i64(extent_least(resize->axes[permutation_axis(&axes, k)].from), 1);
    if (k != i) most = fmax(most, own * (double)extent_largest(sizes.dims[k]) / (double)least + 1);
  }
  return (int64_t)fmin(most, (double)MAX_ELEMENTS);
}

// One scale for all the axes, so that they fit within their sizes or else cover them.
static void keep_aspect_ratio(Resize *resize, Shape axes, Shape sizes, bool covers) {
  Builder *b = resize->b;
  Value *common = NULL;
  for (int i = 0; i < axes.rank; i++) {
    Value *scale = size_ratio(b, sizes.dims[i], resize->axes[permutation_axis(&axes, i)].from);
    common = common ? build_binary(b, covers ? OP_MAX : OP_MIN, common, scale) : scale;
  }
  for (int i = 0; i < axes.rank; i++) {
    double scale = 0;
    if (value_is_number(common, &scale))
      set_scale(resize, permutation_axis(&axes, i), (float)scale, true);
    else
      set_run_time_scale(resize, permutation_axis(&axes, i), common, true,
                         covers ? largest_covering(resize, axes, sizes, i) : sizes.dims[i]);
  }
}

static void set_sizes(Resize *resize, Shape axes, Shape sizes) {
  enum { STRETCH, NOT_LARGER, NOT_SMALLER };
  Call *call = resize->call;
  int policy =
      ATTRIBUTE_CHOICE(call, "keep_aspect_ratio_policy", "stretch", "not_larger", "not_smaller");
  require_count(call->cx, "sizes", sizes.rank, axes.rank);
  if (policy != STRETCH) keep_aspect_ratio(resize, axes, sizes, policy == NOT_SMALLER);
  for (int i = 0; policy == STRETCH && i < axes.rank; i++)
    stretch_to(resize, permutation_axis(&axes, i), sizes.dims[i]);
}

static void set_crop(Resize *resize, Shape axes, Floats roi) {
  require_count(resize->call->cx, "roi", roi.count, 2 * axes.rank);
  for (int i = 0; i < axes.rank; i++) {
    resize->axes[permutation_axis(&axes, i)].crop_start = (float)roi.items[i];
    resize->axes[permutation_axis(&axes, i)].crop_end = (float)roi.items[axes.rank + i];
  }
}

// As things were before opset 11, when no attribute could say otherwise.
static Resize read_plain_resize(Call *call) {
  static const Filter filters[] = {NEAREST, LINEAR, LINEAR, CUBIC};
  Value *x = input(call, 0);
  Resize resize = {call, call->b, .mapping = ASYMMETRIC, .rounding = CEIL_WHEN_SHRINKING};
  resize.filter = filters[ATTRIBUTE_CHOICE(call, "mode", "nearest", "linear", "bilinear", "cubic")];
  resize.cubic_a = attribute_float(call, "cubic_coeff_a", -0.75);
  if (resize.filter != NEAREST) require_type(call->cx, "X", x, TYPES_NUMBER);
  for (int i = 0; i < rank_of(x); i++)
    resize.axes[i] = (ResizedAxis){extent_of(x, i), extent_of(x, i),
                                   build_number(call->b, TYPE_F32, 1), .crop_end = 1};
  return resize;
}

static Floats upsample_scales(Call *call) {
  if (call->opset >= 9) return known_floats(call, 1, "scales");
  if (has_attribute(call, "scales")) return attribute_floats(call, "scales");
  require_attribute(call, "height_scale");
  double scales[] = {1, 1, attribute_float(call, "height_scale", 1),
                     attribute_float(call, "width_scale", 1)};
  return (Floats){pool_copy(call->cx, scales, COUNT_OF(scales), sizeof *scales), COUNT_OF(scales)};
}

static void import_upsample(Call *call) {
  Resize resize = read_plain_resize(call);
  set_scales(&resize, permutation_identity(rank_of(input(call, 0))), upsample_scales(call));
  set_output(call, 0, resampled(&resize, input(call, 0)));
}

static void import_resize(Call *call) {
  if (call->opset < 11) {
    import_upsample(call);
    return;
  }
  Value *x = input(call, 0);
  Resize resize = read_plain_resize(call);
  resize.mapping = ATTRIBUTE_CHOICE(call, "coordinate_transformation_mode", "half_pixel",
                                    "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
                                    "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize");
  resize.rounding = ATTRIBUTE_CHOICE(call, "nearest_mode", "round_prefer_floor",
                                     "round_prefer_ceil", "floor", "ceil");
  resize.antialias = attribute_flag(call, "antialias", false);
  resize.exclude_outside = attribute_flag(call, "exclude_outside", false);

  Shape axes = resolve_axis_list(call->cx, attribute_ints(call, "axes"), rank_of(x));
  Floats scales = known_floats(call, 2, "scales");
  Shape sizes = shape_input(call, 3, "sizes");
  if (scales.count && sizes.rank) fail(call->cx, "scales and sizes cannot both be given");
  if (sizes.rank)
    set_sizes(&resize, axes, sizes);
  else
    set_scales(&resize, axes, scales);
  if (resize.mapping == TF_CROP && has_input(call, 1))
    set_crop(&resize, axes, known_floats(call, 1, "roi"));
  resize.fill = attribute_float(call, "extrapolation_value", 0);
  set_output(call, 0, resampled(&resize, x));
}

const Operator resize_operators[] = {
    {"Resize", 10, 2, 4, TYPES_ANY, import_resize},
    {"Upsample", 1, 1, 2, TYPES_ANY, import_upsample},
    {0},
};
