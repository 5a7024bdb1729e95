// Pooling over regions of interest. How many samples that takes depends on the boxes, so it is a
// loop that treats all boxes at once and stops when the last is finished. The image's channels are
// put last, so that a pixel is gathered as one row.
#include "frontend/ops/onnx/sample.h"

enum { MAX_SAMPLES_PER_BIN = 1 << 24 };
enum { AXIS_Y, AXIS_X };

// A grid of samples in each bin of each region. All values but x broadcast to [regions, H, W].
typedef struct Bins Bins;
struct Bins {
  Value *x; // [N, H, W, C]
  Value *item;
  Value *start[2], *step[2]; // of the samples, by axis
  Value *count[2];           // int64
  ScalarOp combine;
  Value *(*sample)(Builder *b, const Bins *bins, Value *const at[2]);
};

static Value *image_by_pixel(Call *call) {
  return build_move_axis(call->b, ranked_input(call, 0, "X", 4, 4), 1, 3);
}

static Value *for_all_channels(Builder *b, Value *x) {
  return rank_of(x) ? build_unsqueeze(b, x, 1) : x;
}

// [regions, C, H, W]
static Value *pixels_at(Builder *b, const Bins *bins, const Taps axes[2]) {
  return build_move_axis(b, interpolate(b, bins->combine, bins->x, VALUES(bins->item), axes, 2), 3,
                         1);
}

// Trip t takes sample t of every bin that has so many. A bin with none gives zero.
static Value *combine_samples(Builder *b, const Bins *bins, Shape shape) {
  DType type = bins->x->type == TYPE_F64 ? TYPE_F64 : TYPE_F32;
  Value *count[2];
  for (int i = 0; i < 2; i++) count[i] = clamped(b, bins->count[i], 0, (double)MAX_PARAMETER);
  Value *total = mul(b, count[AXIS_Y], count[AXIS_X]);
  build_check(b, within(b, total, 0, MAX_SAMPLES_PER_BIN), "a region of interest is too large");
  Value *identity = build_scalar(b, type, scalar_identity(bins->combine, type));
  Values states =
      VALUES(build_number(b, TYPE_BOOL, 1), integer(b, 0), build_broadcast(b, identity, shape));

  Builder body = builder_nested(b);
  state_parameter(&body, states.items[0]);
  Value *trip = state_parameter(&body, states.items[1]);
  Value *so_far = state_parameter(&body, states.items[2]), *at[2];
  for (int i = 0; i < 2; i++) {
    Value *index = build_binary(&body, i == AXIS_Y ? OP_DIV : OP_REM, trip, count[AXIS_X]);
    index = build_cast(&body, index, bins->start[i]->type);
    at[i] = add(&body, bins->start[i], mul(&body, index, bins->step[i]));
  }
  Value *sample = build_cast(&body, bins->sample(&body, bins, at), type);
  Value *combined = build_binary(&body, bins->combine, so_far, sample);
  combined = choose(&body, for_all_channels(&body, less(&body, trip, total)), combined, so_far);
  Value *next = offset_by(&body, trip, 1);
  build_yield(&body, VALUES(any_true(&body, less(&body, next, total)), next, combined));

  LoopAttributes loop = {.trips = MAX_SAMPLES_PER_BIN, .states = states.count, .conditional = true};
  Value *y = build_loop(b, loop, states, body.region).items[2];
  total = for_all_channels(b, total);
  if (bins->combine == OP_ADD) y = divide(b, y, build_cast(b, total, type));
  return zero_unless(b, build_cast(b, total, TYPE_BOOL), y);
}

static void pool_regions(Call *call, const Bins *bins, const int64_t size[2]) {
  Shape shape = SHAPE(extent_of(bins->item, 0), extent_of(bins->x, 3), size[AXIS_Y], size[AXIS_X]);
  Value *y = combine_samples(call->b, bins, shape);
  set_output(call, 0, build_cast(call->b, y, bins->x->type));
}

static Value *read_regions(Call *call, int columns) {
  Value *regions = require_type(call->cx, "rois", ranked_input(call, 1, "rois", 2, 2), TYPES_FLOAT);
  return widened(call->b,
                 conform_shape(call, "rois", regions, shape_with(regions->shape, 1, columns)));
}

// A region ends with x1, y1, x2, y2. Returns one of them in the image's pixels.
static Value *region_corner(Call *call, Value *regions, int axis, bool far) {
  Value *corner =
      build_pick(call->b, regions, 1, extent_sub(extent_of(regions, 1), (far ? 1 : 3) + axis));
  return scaled_by(call->b, placed_at(call->b, corner, 0, 3),
                   attribute_float(call, "spatial_scale", 1));
}

static Value *bin_numbers(Builder *b, DType type, int axis, int64_t count) {
  return build_cast(b, build_iota(b, 3, 1 + axis, count), type);
}

// Up to one pixel outside the image is read at its edge, and farther out is zero.
static Value *aligned_sample(Builder *b, const Bins *bins, Value *const at[2]) {
  Taps axes[2];
  Value *near = NULL;
  for (int i = 0; i < 2; i++) {
    Extent extent = extent_of(bins->x, 1 + i);
    near = both(b, near, within_extent(b, at[i], -1, extent));
    axes[i] = linear_taps(b, clamped_to_extent(b, at[i], 0, extent_sub(extent, 1)));
    axes[i] = taps_confined(b, axes[i], extent, BEYOND_EDGE);
  }
  Value *sample = pixels_at(b, bins, axes);
  return zero_unless(b, for_all_channels(b, near), sample);
}

static void import_roi_align(Call *call) {
  Builder *b = call->b;
  Value *regions = read_regions(call, 4), *items = index_input(call, 2, "batch_indices");
  items = conform_shape(call, "batch_indices", items, SHAPE(extent_of(regions, 0)));
  Bins bins = {image_by_pixel(call), placed_at(b, items, 0, 3), .sample = aligned_sample};
  bins.combine = ATTRIBUTE_CHOICE(call, "mode", "avg", "max") ? OP_MAX : OP_ADD;
  bool half_pixel = call->opset >= 16 && !ATTRIBUTE_CHOICE(call, "coordinate_transformation_mode",
                                                           "half_pixel", "output_half_pixel");
  int64_t ratio = attribute_within(call, "sampling_ratio", 0, -1, MAX_PARAMETER), size[2];
  for (int i = 0; i < 2; i++) {
    size[i] = attribute_within(call, i ? "output_width" : "output_height", 1, 1, MAX_PARAMETER);
    Value *start = offset_by(b, region_corner(call, regions, i, false), half_pixel ? -0.5 : 0);
    Value *end = offset_by(b, region_corner(call, regions, i, true), half_pixel ? -0.5 : 0);
    Value *length = sub(b, end, start);
    if (!half_pixel) length = build_with_number(b, OP_MAX, length, 1);
    Value *bin = build_with_number(b, OP_DIV, length, (double)size[i]);
    Value *count = ratio > 0 ? like(b, bin, (double)ratio) : build_unary(b, OP_CEIL, bin);
    bins.count[i] = build_cast(b, count, TYPE_I64);
    bins.step[i] = divide(b, bin, count);
    start = add(b, start, mul(b, bin_numbers(b, bin->type, i, size[i]), bin));
    bins.start[i] = add(b, start, scaled_by(b, bins.step[i], 0.5));
  }
  pool_regions(call, &bins, size);
}

static Value *pixel_sample(Builder *b, const Bins *bins, Value *const at[2]) {
  Taps axes[2];
  for (int i = 0; i < 2; i++)
    axes[i] = taps_confined(b, (Taps){1, {at[i]}}, extent_of(bins->x, 1 + i), BEYOND_EDGE);
  return pixels_at(b, bins, axes);
}

// Halves round away from zero here.
static Value *nearest_whole(Builder *b, Value *x) {
  Value *size = build_unary(b, OP_FLOOR, offset_by(b, build_unary(b, OP_ABS, x), 0.5));
  return mul(b, build_unary(b, OP_SIGN, x), size);
}

static void import_max_roi_pool(Call *call) {
  Builder *b = call->b;
  Value *x = image_by_pixel(call), *regions = read_regions(call, 5);
  Value *items = placed_at(b, build_cast(b, build_pick(b, regions, 1, 0), TYPE_I64), 0, 3);
  Bins bins = {x, items, .combine = OP_MAX, .sample = pixel_sample};
  int64_t size[2];
  require_attribute(call, "pooled_shape");
  attribute_per_axis(call, "pooled_shape", 2, 1, size);
  for (int i = 0; i < 2; i++) {
    Value *start = nearest_whole(b, region_corner(call, regions, i, false));
    Value *end = nearest_whole(b, region_corner(call, regions, i, true));
    Value *length = build_with_number(b, OP_MAX, offset_by(b, sub(b, end, start), 1), 1);
    Value *bin = build_with_number(b, OP_DIV, length, (double)size[i]), *edges[2];
    for (int far = 0; far < 2; far++) {
      Value *edge = mul(b, offset_by(b, bin_numbers(b, bin->type, i, size[i]), far), bin);
      edge = add(b, build_unary(b, far ? OP_CEIL : OP_FLOOR, edge), start);
      edges[far] = build_cast(b, clamped_to_extent(b, edge, 0, extent_of(x, 1 + i)), TYPE_I64);
    }
    bins.start[i] = edges[0];
    bins.step[i] = integer(b, 1);
    bins.count[i] = sub(b, edges[1], edges[0]);
  }
  pool_regions(call, &bins, size);
}

const Operator regions_operators[] = {
    {"MaxRoiPool", 1, 2, 2, TYPES_FLOAT, import_max_roi_pool},
    {"RoiAlign", 10, 3, 3, TYPES_FLOAT, import_roi_align},
    {0},
};
