// Resize and Upsample. Where each output element comes from is worked out here, one axis at a time,
// which leaves a gather with constant indices and a weighted sum for run time.
//
// Coordinates are computed in float32, as ONNX Runtime computes them, so that ties fall alike.
#include "frontend/ops/compose.h"

#include <math.h>

typedef enum { NEAREST, LINEAR, CUBIC } Filter;
typedef enum {
  HALF_PIXEL,
  HALF_PIXEL_SYMMETRIC,
  PYTORCH_HALF_PIXEL,
  ALIGN_CORNERS,
  ASYMMETRIC,
  TF_HALF_PIXEL,
  TF_CROP
} Mapping;
typedef enum { PREFER_FLOOR, PREFER_CEIL, FLOOR, CEIL, CEIL_WHEN_SHRINKING } Rounding;

// Up to this many taps are separate gathers, which one elementwise loop then sums.
enum { MAX_SEPARATE_TAPS = 4 };

typedef struct {
  int64_t from, to;
  float scale, crop_start, crop_end;
} ResizedAxis;

typedef struct {
  Context *cx;
  Builder *b;
  Filter filter;
  Mapping mapping;
  Rounding rounding;
  bool antialias, exclude_outside;
  double cubic_a;
  ResizedAxis axes[MAX_RANK];
} Resize;

static bool is_resized(const ResizedAxis *axis) {
  return axis->from != axis->to || axis->scale != 1 || axis->crop_start != 0 || axis->crop_end != 1;
}

static float source_coordinate(const Resize *resize, const ResizedAxis *axis, int64_t position) {
  float x = (float)position, from = (float)axis->from, to = (float)axis->to;
  float centered = (x + 0.5F) / axis->scale - 0.5F;
  switch (resize->mapping) {
  case HALF_PIXEL: return centered;
  case HALF_PIXEL_SYMMETRIC: return centered + from / 2 * (1 - to / (axis->scale * from));
  case PYTORCH_HALF_PIXEL: return to > 1 ? centered : 0;
  case ALIGN_CORNERS: return to > 1 ? x * (from - 1) / (to - 1) : 0;
  case ASYMMETRIC: return x / axis->scale;
  case TF_HALF_PIXEL: return (x + 0.5F) / axis->scale;
  default:
    if (to <= 1) return (axis->crop_start + axis->crop_end) / 2 * (from - 1);
    return axis->crop_start * (from - 1) +
           x * (axis->crop_end - axis->crop_start) * (from - 1) / (to - 1);
  }
}

static double nearest_inside(const ResizedAxis *axis, double position) {
  return fmin(fmax(position, 0), (double)(axis->from - 1));
}

static double nearest_source(const Resize *resize, const ResizedAxis *axis, int64_t position) {
  double x = source_coordinate(resize, axis, position);
  switch (resize->rounding) {
  case PREFER_FLOOR: x = ceil(x - 0.5); break;
  case PREFER_CEIL: x = floor(x + 0.5); break;
  case FLOOR: x = floor(x); break;
  case CEIL: x = ceil(x); break;
  default: x = axis->scale < 1 ? ceil(x) : floor(x);
  }
  return nearest_inside(axis, x);
}

// Even a whole factor is a gather: a broadcast would have to be copied out, and would lose the
// image's channel order on the way.
static Value *resize_nearest(const Resize *resize, Value *x) {
  Value *positions[MAX_RANK] = {0};
  for (int i = 0; i < rank_of(x); i++) {
    const ResizedAxis *axis = &resize->axes[i];
    if (!is_resized(axis)) continue;
    Tensor *sources = table_tensor(resize->cx, TYPE_I64, SHAPE(axis->to));
    for (int64_t at = 0; at < axis->to; at++)
      table_put(sources, at, nearest_source(resize, axis, at));
    positions[i] = build_constant(resize->b, sources);
  }
  return take_each_axis(resize->b, x, positions);
}

static double filter_weight(const Resize *resize, double distance) {
  double x = fabs(distance), a = resize->cubic_a;
  if (resize->filter == LINEAR) return fmax(1 - x, 0);
  if (x <= 1) return ((a + 2) * x - (a + 3)) * x * x + 1;
  return x < 2 ? a * (((x - 5) * x + 8) * x - 4) : 0;
}

// For each tap and each output position: which element, and its weight.
typedef struct {
  int64_t taps;
  Tensor *sources, *weights; // [taps, positions]
} Kernel;

static Kernel make_kernel(const Resize *resize, const ResizedAxis *axis, DType type) {
  // Against aliasing, the filter widens by as much as the axis shrinks.
  double narrowing = resize->antialias ? fminf(axis->scale, 1) : 1;
  double radius = fmin(ceil((resize->filter == CUBIC ? 2 : 1) / narrowing), (double)MAX_PARAMETER);
  Kernel kernel = {.taps = 2 * (int64_t)radius};
  kernel.sources = table_tensor(resize->cx, TYPE_I64, SHAPE(kernel.taps, axis->to));
  kernel.weights = table_tensor(resize->cx, type, SHAPE(kernel.taps, axis->to));
  for (int64_t at = 0; at < axis->to; at++) {
    double center = source_coordinate(resize, axis, at), total = 0;
    for (int64_t tap = 0; tap < kernel.taps; tap++) {
      double source = floor(center) - radius + 1 + (double)tap;
      double inside = nearest_inside(axis, source);
      bool counts = !resize->exclude_outside || source == inside;
      double weight = counts ? filter_weight(resize, (source - center) * narrowing) : 0;
      table_put(kernel.sources, tap * axis->to + at, inside);
      table_put(kernel.weights, tap * axis->to + at, weight);
      total += weight;
    }
    for (int64_t i = at; total != 0 && i < kernel.taps * axis->to; i += axis->to)
      table_put(kernel.weights, i, tensor_get_float(kernel.weights, i) / total);
  }
  return kernel;
}

static Value *filter_axis(const Resize *resize, Value *x, int axis) {
  Builder *b = resize->b;
  int rank = rank_of(x);
  Kernel kernel =
      make_kernel(resize, &resize->axes[axis], x->type == TYPE_F64 ? TYPE_F64 : TYPE_F32);
  Value *sources = build_constant(b, kernel.sources), *weights = build_constant(b, kernel.weights);
  if (kernel.taps > MAX_SEPARATE_TAPS) {
    Value *terms = build_cast(b, take(b, x, axis, sources), weights->type);
    terms = mul(b, terms, placed_at(b, weights, axis, rank + 1));
    return build_squeeze(b, build_reduce(b, OP_ADD, terms, axis_bit(axis)), axis_bit(axis));
  }
  Value *total = NULL;
  for (int tap = 0; tap < kernel.taps; tap++) {
    Value *term = build_cast(b, take(b, x, axis, build_pick(b, sources, 0, tap)), weights->type);
    Value *weight = placed_at(b, build_pick(b, weights, 0, tap), axis, rank);
    total = accumulate(b, total, mul(b, term, weight));
  }
  return total;
}

// Axes shrink from the outermost in and then grow from the innermost out, so that what lies between
// is small and the gathers that pick single elements have the fewest to pick.
static Value *resize_filtered(const Resize *resize, Value *x) {
  Builder *b = resize->b;
  DType type = x->type;
  int rank = rank_of(x);
  Value *y = dtype_is_float(type) || dtype_size(type) < 4 ? x : build_cast(b, x, TYPE_F64);
  for (int turn = 0; turn < 2 * rank; turn++) {
    int i = turn < rank ? turn : 2 * rank - 1 - turn;
    const ResizedAxis *axis = &resize->axes[i];
    if (is_resized(axis) && (axis->to < axis->from) == (turn < rank)) y = filter_axis(resize, y, i);
  }
  if (!dtype_is_float(type) && y != x) {
    Value *low = build_scalar(b, y->type, scalar_cast(type, y->type, dtype_lowest(type)));
    Value *high = build_scalar(b, y->type, scalar_cast(type, y->type, dtype_highest(type)));
    y = build_ternary(b, OP_CLAMP, build_unary(b, OP_ROUND, y), low, high);
  }
  return build_cast(b, y, type);
}

// A crop may reach outside the input, and finds `fill` there.
static Value *extrapolated(const Resize *resize, Value *y, double fill) {
  Builder *b = resize->b;
  for (int i = 0; i < rank_of(y); i++) {
    const ResizedAxis *axis = &resize->axes[i];
    if (axis->crop_start == 0 && axis->crop_end == 1) continue;
    Tensor *inside = table_tensor(resize->cx, TYPE_BOOL, SHAPE(axis->to));
    for (int64_t at = 0; at < axis->to; at++) {
      double source = source_coordinate(resize, axis, at);
      table_put(inside, at, source == nearest_inside(axis, source));
    }
    y = choose(b, placed_at(b, build_constant(b, inside), i, rank_of(y)), y, like(b, y, fill));
  }
  return y;
}

static void set_scale(Resize *resize, int64_t i, float scale, bool to_nearest) {
  ResizedAxis *axis = &resize->axes[i];
  double extent = scale * (float)axis->from;
  if (!(scale > 0 && extent <= (double)MAX_ELEMENTS))
    fail(resize->cx, "a scale of %g is out of range", scale);
  axis->scale = scale;
  if (scale != 1) axis->to = (int64_t)(to_nearest ? extent + 0.5 : extent);
}

static void set_scales(Resize *resize, Shape axes, Floats scales) {
  require_count(resize->cx, "scales", scales.count, axes.rank);
  for (int i = 0; i < axes.rank; i++)
    set_scale(resize, axes.dims[i], (float)scales.items[i], false);
}

static void set_sizes(Call *call, Resize *resize, Shape axes, Shape sizes) {
  enum { STRETCH, NOT_LARGER, NOT_SMALLER };
  int policy =
      ATTRIBUTE_CHOICE(call, "keep_aspect_ratio_policy", "stretch", "not_larger", "not_smaller");
  require_count(call->cx, "sizes", sizes.rank, axes.rank);
  shape_check(call->cx, sizes);
  float common = NAN;
  for (int i = 0; i < axes.rank; i++) {
    ResizedAxis *axis = &resize->axes[axes.dims[i]];
    float scale = axis->from ? (float)sizes.dims[i] / (float)axis->from : 1;
    common = policy == NOT_LARGER ? fminf(common, scale) : fmaxf(common, scale);
    if (policy != STRETCH) continue;
    axis->scale = scale;
    axis->to = sizes.dims[i];
  }
  for (int i = 0; policy != STRETCH && i < axes.rank; i++)
    set_scale(resize, axes.dims[i], common, true);
}

static void set_crop(Resize *resize, Shape axes, Floats roi) {
  require_count(resize->cx, "roi", roi.count, 2 * axes.rank);
  for (int i = 0; i < axes.rank; i++) {
    resize->axes[axes.dims[i]].crop_start = (float)roi.items[i];
    resize->axes[axes.dims[i]].crop_end = (float)roi.items[axes.rank + i];
  }
}

// As things were before opset 11, when no attribute could say otherwise.
static Resize read_plain_resize(Call *call) {
  static const Filter filters[] = {NEAREST, LINEAR, LINEAR, CUBIC};
  Value *x = input(call, 0);
  Resize resize = {call->cx, call->b, .mapping = ASYMMETRIC, .rounding = CEIL_WHEN_SHRINKING};
  resize.filter = filters[ATTRIBUTE_CHOICE(call, "mode", "nearest", "linear", "bilinear", "cubic")];
  resize.cubic_a = attribute_float(call, "cubic_coeff_a", -0.75);
  if (resize.filter != NEAREST) require_type(call->cx, "X", x, TYPES_NUMBER);
  for (int i = 0; i < rank_of(x); i++)
    resize.axes[i] = (ResizedAxis){extent_of(x, i), extent_of(x, i), 1, 0, 1};
  return resize;
}

static Value *resized(const Resize *resize, Value *x) {
  Shape shape = x->shape;
  for (int i = 0; i < shape.rank; i++) shape.dims[i] = resize->axes[i].to;
  shape_check(resize->cx, shape);
  if (shape_count(shape) == 0) return build_filled(resize->b, x->type, shape, 0);
  if (shape_count(x->shape) == 0) fail(resize->cx, "an empty tensor cannot be enlarged");
  return resize->filter == NEAREST ? resize_nearest(resize, x) : resize_filtered(resize, x);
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
  set_output(call, 0, resized(&resize, input(call, 0)));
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
  Shape sizes = shape_of_ints(call->cx, known_ints(call, 3, "sizes"));
  if (scales.count && sizes.rank) fail(call->cx, "scales and sizes cannot both be given");
  if (sizes.rank)
    set_sizes(call, &resize, axes, sizes);
  else
    set_scales(&resize, axes, scales);
  if (resize.mapping == TF_CROP && has_input(call, 1))
    set_crop(&resize, axes, known_floats(call, 1, "roi"));
  double fill = attribute_float(call, "extrapolation_value", 0);
  set_output(call, 0, extrapolated(&resize, resized(&resize, x), fill));
}

const Operator resize_operators[] = {
    {"Resize", 10, 2, 4, TYPES_ANY, import_resize},
    {"Upsample", 1, 1, 2, TYPES_ANY, import_upsample},
    {0},
};
