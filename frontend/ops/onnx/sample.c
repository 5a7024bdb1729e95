// GridSample, the grids that feed it, and deformable convolution. Each neighbour of a coordinate is
// one gather over the whole output.
#include "frontend/ops/onnx/sample.h"

// A coordinate far outside any image must still fit an integer, with room for its neighbours.
static Value *as_position(Builder *b, Value *whole) {
  return build_cast(b, clamped(b, whole, (double)-MAX_ELEMENTS, (double)MAX_ELEMENTS), TYPE_I64);
}

static Taps nearest_taps(Builder *b, Value *coordinates) {
  return (Taps){1, {as_position(b, build_unary(b, OP_ROUND, coordinates))}};
}

Taps linear_taps(Builder *b, Value *coordinates) {
  Value *whole = build_unary(b, OP_FLOOR, coordinates);
  Value *position = as_position(b, whole), *fraction = sub(b, coordinates, whole);
  Value *rest = sub(b, like(b, fraction, 1), fraction);
  return (Taps){2, {position, offset_by(b, position, 1)}, {rest, fraction}};
}

static Value *cubic_polynomial(Builder *b, Value *x, const double coefficients[4]) {
  Value *y = like(b, x, coefficients[0]);
  for (int i = 1; i < 4; i++) y = offset_by(b, mul(b, y, x), coefficients[i]);
  return y;
}

// Keys' kernel with a = -0.75. Each weight is a polynomial in the distance from the nearer pixel on
// its side.
static Taps cubic_taps(Builder *b, Value *coordinates) {
  static const double inner[] = {1.25, -2.25, 0, 1}, outer[] = {-0.75, 1.5, -0.75, 0};
  Taps linear = linear_taps(b, coordinates), taps = {.count = 4};
  for (int i = 0; i < taps.count; i++) {
    taps.position[i] = offset_by(b, linear.position[0], i - 1);
    taps.weight[i] = cubic_polynomial(b, linear.weight[i < 2], i == 0 || i == 3 ? outer : inner);
  }
  return taps;
}

Taps taps_confined(Builder *b, Taps taps, Extent extent, Beyond beyond) {
  for (int i = 0; i < taps.count; i++) {
    Value *given = taps.position[i];
    taps.position[i] = beyond >= BEYOND_MIRROR
                           ? reflected(b, given, extent, beyond == BEYOND_MIRROR_PAST_EDGE)
                           : clamped_to_extent(b, given, 0, extent_sub(extent, 1));
    if (beyond == BEYOND_ZERO) taps.inside[i] = equal(b, taps.position[i], given);
  }
  return taps;
}

static Value *spread_over_last(Builder *b, Value *x) {
  return x ? build_unsqueeze(b, x, rank_of(x)) : NULL;
}

Value *interpolate(Builder *b, ScalarOp combine, Value *x, Values leading, const Taps *axes,
                   int rank) {
  Shape choices = {.rank = rank};
  for (int i = 0; i < rank; i++) choices.dims[i] = axes[i].count;
  Value *result = NULL, *indices[2 + MAX_SPATIAL];
  for (int i = 0; i < leading.count; i++) indices[i] = leading.items[i];
  const int indexed = leading.count + rank;
  FOR_EACH_INDEX (choice, choices) {
    Value *weight = NULL, *inside = NULL;
    for (int i = 0; i < choices.rank; i++) {
      Value *factor = axes[i].weight[shape_number(&choice, i)];
      indices[leading.count + i] = axes[i].position[shape_number(&choice, i)];
      weight = weight ? mul(b, weight, factor) : factor;
      inside = both(b, inside, axes[i].inside[shape_number(&choice, i)]);
    }
    Value *term = build_gather(b, x, 0, (Values){indices, indexed});
    if (indexed < rank_of(x)) {
      weight = spread_over_last(b, weight);
      inside = spread_over_last(b, inside);
    }
    if (weight) term = mul(b, build_cast(b, term, weight->type), weight);
    term = zero_unless(b, inside, term);
    result = result ? build_binary(b, combine, result, term) : term;
  }
  return result;
}

// From [-1, 1], which spans the centres of the outer pixels or their far edges, to pixels.
static Value *pixel_coordinates(Builder *b, Value *x, Extent extent, bool align_corners) {
  Value *span = build_extent(b, x->type, extent_sub(extent, align_corners));
  x = mul(b, offset_by(b, x, 1), scaled_by(b, span, 0.5));
  return offset_by(b, x, align_corners ? 0 : -0.5);
}

static void import_grid_sample(Call *call) {
  static Taps (*const filters[])(Builder *, Value *) = {linear_taps, linear_taps, nearest_taps,
                                                        cubic_taps, cubic_taps};
  Builder *b = call->b;
  Value *x = image_input(call, 0, "X");
  int rank = rank_of(x), spatial = rank - 2;
  Value *grid =
      require_type(call->cx, "grid", ranked_input(call, 1, "grid", rank, rank), TYPES_FLOAT);
  grid = conform_shape(call, "grid", grid,
                       shape_with(shape_with(grid->shape, 0, extent_of(x, 0)), rank - 1, spatial));
  int mode = ATTRIBUTE_CHOICE(call, "mode", "linear", "bilinear", "nearest", "cubic", "bicubic");
  bool align_corners = attribute_flag(call, "align_corners", false);
  Beyond beyond = ATTRIBUTE_CHOICE(call, "padding_mode", "zeros", "border", "reflection");
  if (beyond == BEYOND_MIRROR && !align_corners) beyond = BEYOND_MIRROR_PAST_EDGE;

  Taps axes[MAX_SPATIAL] = {0};
  for (int i = 0; i < spatial; i++) { // the grid lists its coordinates innermost first
    Value *at = build_unsqueeze(b, build_pick(b, grid, rank - 1, spatial - 1 - i), 1);
    at = build_cast(b, at, x->type == TYPE_F64 || at->type == TYPE_F64 ? TYPE_F64 : TYPE_F32);
    at = pixel_coordinates(b, at, extent_of(x, 2 + i), align_corners);
    axes[i] = taps_confined(b, filters[mode](b, at), extent_of(x, 2 + i), beyond);
  }
  Value *item = build_iota(b, rank, 0, extent_of(x, 0));
  Value *y = interpolate(b, OP_ADD, x, VALUES(item, build_iota(b, rank, 1, extent_of(x, 1))), axes,
                         spatial);
  set_output(call, 0, build_cast(b, y, x->type));
}

static void import_affine_grid(Call *call) {
  Builder *b = call->b;
  Shape size = shape_input(call, 1, "size");
  int spatial = (int)require_range(call->cx, "the length of size", size.rank, 4, 5) - 2;
  Value *theta =
      conform_shape(call, "theta", input(call, 0), SHAPE(size.dims[0], spatial, spatial + 1));
  Shape spread = shape_with(shape_filled(size.rank, 1), 0, size.dims[0]);
  spread.dims[size.rank - 1] = spatial;
  bool align_corners = attribute_flag(call, "align_corners", false);
  Value *grid = NULL;
  for (int column = 0; column <= spatial; column++) { // x, y, perhaps z, and then the offset
    Value *term = widened(b, build_reshape(b, build_pick(b, theta, 2, column), spread));
    if (column < spatial) {
      Extent extent = size.dims[size.rank - 1 - column];
      Value *steps = build_extent(b, TYPE_F64, extent_max(extent_sub(extent, align_corners), 1));
      Value *step = divide(b, like(b, steps, 2), steps);
      Value *first = offset_by(b, scaled_by(b, step, align_corners ? 0 : 0.5), -1);
      Value *at = build_cast(b, build_iota(b, size.rank, spatial - column, extent), TYPE_F64);
      at = add(b, mul(b, at, step), first);
      term = mul(b, term, build_cast(b, at, term->type));
    }
    grid = accumulate(b, grid, term);
  }
  set_output(call, 0, build_cast(b, grid, theta->type));
}

// Where each tap of the undeformed window lies along one axis, as [taps, places...].
static Value *window_coordinates(Builder *b, const Window *window, Shape size, Shape places,
                                 int axis) {
  int rank = 1 + places.rank;
  Value *tap = build_iota(b, rank, 0, shape_count(size));
  tap = divide(b, tap, size_value(b, shape_count(shape_range(size, axis + 1, size.rank))));
  tap = build_binary(b, OP_REM, tap, size_value(b, size.dims[axis]));
  tap = scaled_by(b, tap, (double)window->dilation[axis]);
  Value *place = build_iota(b, rank, 1 + axis, places.dims[axis]);
  place = scaled_by(b, place, (double)window->stride[axis]);
  return add(b, sub(b, tap, size_value(b, window->pad_begin[axis])), place);
}

// The input of the deformed windows: [N, offset groups, their channels, taps, places...].
static Value *deformed_columns(Call *call, Value *x, Shape size) {
  Context *cx = call->cx;
  Builder *b = call->b;
  Window window = window_read(call, size);
  Extent batch = extent_of(x, 0), taps = shape_count(size);
  int64_t channels = require_fixed(cx, "the number of channels", extent_of(x, 1));
  int64_t groups = attribute_within(call, "offset_group", 1, 1, channels);
  if (channels % groups != 0) fail(cx, "offset_group does not divide the channels of X");
  Shape places = size;
  for (int i = 0; i < size.rank; i++)
    places.dims[i] = window_places(b, &window, i, extent_of(x, 2 + i));
  Extent fields = extent_mul(groups, taps);
  Shape given = shape_join(cx, SHAPE(batch, extent_mul(fields, size.rank)), places);
  Value *offsets = build_reshape(b, conform_shape(call, "offset", input(call, 2), given),
                                 shape_join(cx, SHAPE(batch, groups, 1, taps, size.rank), places));
  Taps axes[MAX_SPATIAL] = {0};
  for (int i = 0; i < size.rank; i++) {
    Value *offset = widened(b, build_pick(b, offsets, 4, i));
    Value *regular = build_cast(b, window_coordinates(b, &window, size, places, i), offset->type);
    axes[i] = linear_taps(b, add(b, regular, offset));
    axes[i] = taps_confined(b, axes[i], extent_of(x, 2 + i), BEYOND_ZERO);
  }
  int rank = 4 + size.rank;
  Value *channel =
      split_axis(b, build_iota(b, rank - 1, 1, channels), 1, groups, channels / groups);
  Value *columns =
      interpolate(b, OP_ADD, x, VALUES(build_iota(b, rank, 0, batch), channel), axes, size.rank);
  if (!has_input(call, 4)) return columns;
  Value *mask = conform_shape(call, "mask", input(call, 4), shape_with(given, 1, fields));
  return mul(b, columns, widened(b, build_reshape(b, mask, shape_with(columns->shape, 2, 1))));
}

static void import_deform_conv(Call *call) {
  Context *cx = call->cx;
  Builder *b = call->b;
  Value *x = image_input(call, 0, "X"), *weights = input(call, 1);
  Value *columns = deformed_columns(call, x, kernel_of_weights(call, x, weights));
  int64_t groups = attribute_within(call, "group", 1, 1, MAX_PARAMETER);
  int64_t filters = require_fixed(cx, "the number of filters", extent_of(weights, 0));
  Extent depth = extent_between(weights, 1, rank_of(weights));
  if (filters % groups != 0 || extent_mul(groups, extent_of(weights, 1)) != extent_of(x, 1))
    fail(cx, "W of shape %s does not suit X of shape %s and this group",
         shape_text(cx, weights->shape), shape_text(cx, x->shape));
  Shape places = shape_range(columns->shape, 4, rank_of(columns));
  columns = build_reshape(b, build_cast(b, columns, x->type),
                          SHAPE(extent_of(x, 0), groups, depth, shape_count(places)));
  Value *y = build_reshape(b, weights, SHAPE(groups, filters / groups, depth));
  y = build_matmul(b, y, columns);
  y = build_reshape(b, y, shape_join(cx, SHAPE(extent_of(x, 0), filters), places));
  if (has_input(call, 3)) {
    Value *bias = conform_shape(call, "B", input(call, 3), SHAPE(filters));
    y = add(b, y, placed_at(b, bias, 1, rank_of(y)));
  }
  set_output(call, 0, y);
}

const Operator sample_operators[] = {
    {"AffineGrid", 20, 2, 2, TYPES_FLOAT, import_affine_grid},
    {"DeformConv", 19, 3, 5, TYPES_FLOAT, import_deform_conv},
    {"GridSample", 16, 2, 2, TYPES_ANY, import_grid_sample},
    {0},
};
