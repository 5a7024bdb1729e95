// Resize and Upsample: their attributes, and the size and scale of each axis.
#include "frontend/ops/onnx/resize.h"
#include "frontend/sizes/element.h"

#include <math.h>

// The size is worked out in float32. The importer makes a number or a formula of that where one
// agrees with it, and else the run measures it.
static void scale_axis(Resize *resize, int i, Value *scale, bool to_nearest, Extent ceiling) {
  Builder *b = resize->b;
  ResizedAxis *axis = &resize->axes[i];
  double number = 0;
  axis->scale = scale;
  if (!value_is_number(scale, &number)) {
    build_check(b, less(b, like(b, scale, 0), scale), "a scale is out of range");
  } else {
    const double largest = (float)number * (float)extent_largest(axis->from);
    if (!(number > 0 && largest <= (double)MAX_ELEMENTS))
      fail(resize->call->cx, "a scale of %g is out of range", number);
    if (number == 1) return;
    ceiling = extent_min(ceiling, (int64_t)(largest + (to_nearest ? 0.5 : 0)));
  }
  Value *size = mul(b, scale, build_extent(b, TYPE_F32, axis->from));
  if (to_nearest) size = offset_by(b, build_cast(b, size, TYPE_F64), 0.5);
  axis->to = measured_extent(resize->call, 0, build_cast(b, size, TYPE_I64), 0, ceiling);
}

static void set_scales(Resize *resize, Shape axes, Values scales) {
  require_count(resize->call->cx, "scales", scales.count, axes.rank);
  for (int i = 0; i < axes.rank; i++)
    scale_axis(resize, permutation_axis(&axes, i), scales.items[i], false, NO_CEILING);
}

static Values scale_constants(Call *call, Floats numbers) {
  Values scales = {0};
  for (int i = 0; i < numbers.count; i++)
    PUSH(call->cx, &scales, build_number(call->b, TYPE_F32, numbers.items[i]));
  return scales;
}

// Scales that follow the sizes are read in each run. Each is taken from where it was made, since
// those of the batch and the channels are constants that have only been joined to the others.
static Values scales_input(Call *call, int slot) {
  Builder *b = call->b;
  Value *list = optional_input(call, slot);
  if (!list || shape_varies(list->shape) || shape_largest_count(list->shape) > MAX_RANK ||
      !dependence_of(call->site->importer, list).size)
    return scale_constants(call, known_floats(call, slot, "scales"));
  Values scales = {0};
  for (int i = 0; i < shape_largest_count(list->shape); i++) {
    const Element source = element_source((Element){list, i});
    Value *scale = build_pick(b, flattened(b, source.value), 0, source.index);
    PUSH(call->cx, &scales, build_cast(b, scale, TYPE_F32));
  }
  return scales;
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
    Extent ceiling = covers ? largest_covering(resize, axes, sizes, i) : sizes.dims[i];
    scale_axis(resize, permutation_axis(&axes, i), common, true,
               common->constant ? NO_CEILING : ceiling);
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

static Floats scales_attribute(Call *call) {
  if (has_attribute(call, "scales")) return attribute_floats(call, "scales");
  require_attribute(call, "height_scale");
  double scales[] = {1, 1, attribute_float(call, "height_scale", 1),
                     attribute_float(call, "width_scale", 1)};
  return (Floats){pool_copy(call->cx, scales, COUNT_OF(scales), sizeof *scales), COUNT_OF(scales)};
}

static void import_upsample(Call *call) {
  Resize resize = read_plain_resize(call);
  Values scales =
      call->opset >= 9 ? scales_input(call, 1) : scale_constants(call, scales_attribute(call));
  set_scales(&resize, permutation_identity(rank_of(input(call, 0))), scales);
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
  Values scales = scales_input(call, 2);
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
