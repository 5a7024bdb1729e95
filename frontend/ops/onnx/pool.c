// Pooling, local and global, and its reverse.
#include "frontend/ops/onnx/shared.h"
#include "frontend/ops/onnx/window.h"

static Shape read_kernel_shape(Call *call) {
  require_attribute(call, "kernel_shape");
  return shape_of_ints(call->cx, attribute_ints(call, "kernel_shape"));
}

// With ceil_mode a last window may hang over the end, provided that it starts within the input.
// Where it varies how far, the most that is allowed gives the same windows.
static Extent ceil_mode_overhang(const Window *window, int axis, Extent extent) {
  const int64_t stride = window->stride[axis];
  const Extent travel = window_travel(window, axis, extent);
  const Extent needed = extent_sub(extent_round_up(travel, stride), travel);
  const Extent allowed = extent_sub(window_span(window, axis) - 1, window->pad_end[axis]);
  if (extent_varies(needed)) return extent_clamp(allowed, 0, stride - 1);
  return extent_at_most(needed, allowed) ? needed : 0;
}

static PoolAttributes read_pool(Call *call, PoolKind kind, const Value *x) {
  PoolAttributes pool = {kind, window_read_over(call, read_kernel_shape(call), x)};
  for (int i = 0; attribute_flag(call, "ceil_mode", false) && i < pool.window.rank; i++)
    pool.overhang[i] = ceil_mode_overhang(&pool.window, i, extent_of(x, 2 + i));
  return pool;
}

// ONNX counts a maximum's position through the whole tensor, with the spatial axes in either order.
static Value *maximum_indices(Call *call, PoolAttributes pool, Value *x) {
  Builder *b = call->b;
  pool.kind = POOL_ARGMAX;
  Value *position = build_pool(b, pool, x);
  if (attribute_flag(call, "storage_order", false)) {
    Value *rest = position;
    position = integer(b, 0);
    for (int axis = rank_of(x) - 1; axis >= 2; axis--) {
      Value *extent = size_value(b, extent_of(x, axis));
      Value *coordinate = build_binary(b, OP_REM, rest, extent);
      position = add(b, mul(b, position, extent), coordinate);
      rest = divide(b, rest, extent);
    }
  }
  Value *plane = build_iota(b, 1, 0, extent_between(x, 0, 2));
  plane = placed_at(b, build_reshape(b, plane, shape_range(x->shape, 0, 2)), 0, rank_of(x));
  return add(b, position, mul(b, plane, size_value(b, extent_between(x, 2, rank_of(x)))));
}

static void import_max_pool(Call *call) {
  Value *x = image_input(call, 0, "X");
  PoolAttributes pool = read_pool(call, POOL_MAX, x);
  set_output(call, 0, build_pool(call->b, pool, x));
  if (wants_output(call, 1)) set_output(call, 1, maximum_indices(call, pool, x));
}

PoolAttributes read_average_pool(Call *call, const Value *image) {
  bool counts_padding = attribute_flag(call, "count_include_pad", false);
  return read_pool(call, counts_padding ? POOL_AVERAGE_PADDED : POOL_AVERAGE, image);
}

static void import_average_pool(Call *call) {
  Value *x = image_input(call, 0, "X");
  set_output(call, 0, build_pool(call->b, read_average_pool(call, x), x));
}

static PoolAttributes unpadded_pool(PoolKind kind, Shape size) {
  PoolAttributes pool = {.kind = kind, .window.rank = size.rank};
  for (int i = 0; i < size.rank; i++) {
    pool.window.size[i] = shape_number(&size, i);
    pool.window.stride[i] = pool.window.dilation[i] = 1;
  }
  return pool;
}

// A window's size is fixed and positive, so the whole of any other image is a reduction instead.
static Value *pooled_whole(Builder *b, PoolKind kind, Value *x) {
  const Shape size = spatial_shape(x);
  if (!shape_varies(size) && shape_count(size) != 0)
    return build_pool(b, unpadded_pool(kind, size), x);
  const Axes spatial = axes_between(2, rank_of(x));
  if (kind == POOL_AVERAGE) return build_mean(b, x, spatial);
  return build_reduce(b, kind == POOL_MAX ? OP_MAX : OP_ADD, x, spatial);
}

static double read_power(Call *call) {
  return (double)attribute_within(call, "p", 2, 1, MAX_PARAMETER);
}

// A norm is the root of a sum of these.
static Value *norm_terms(Call *call, Value *x) {
  Builder *b = call->b;
  return build_with_number(b, OP_POW, build_unary(b, OP_ABS, widened(b, x)), read_power(call));
}

static Value *norm_of_sum(Call *call, Value *sum) {
  Value *root = build_with_number(call->b, OP_POW, sum, 1 / read_power(call));
  return build_cast(call->b, root, input(call, 0)->type);
}

static void import_lp_pool(Call *call) {
  Value *x = image_input(call, 0, "X");
  PoolAttributes pool = read_pool(call, POOL_SUM, x);
  set_output(call, 0, norm_of_sum(call, build_pool(call->b, pool, norm_terms(call, x))));
}

static Value *globally_pooled(Call *call, PoolKind kind, Value *x) {
  Builder *b = call->b;
  int rank = rank_of(x);
  Shape leading = shape_range(x->shape, 0, 2);
  if (rank == 2 || rank > 2 + MAX_SPATIAL)
    x = build_reshape(b, x, shape_join(call->cx, leading, SHAPE(extent_between(x, 2, rank))));
  Value *y = pooled_whole(b, kind, kind == POOL_SUM ? norm_terms(call, x) : x);
  if (kind == POOL_SUM) y = norm_of_sum(call, y);
  return build_reshape(b, y, shape_join(call->cx, leading, shape_filled(rank - 2, 1)));
}

Value *globally_averaged(Call *call, Value *x) { return globally_pooled(call, POOL_AVERAGE, x); }

static void import_global_pool(Call *call) {
  Value *x = ranked_input(call, 0, "X", 2, MAX_RANK);
  set_output(call, 0, globally_pooled(call, call->op->variant, x));
}

// Sums the squares of neighbouring channels by pooling over the channel axis.
static void import_lrn(Call *call) {
  Builder *b = call->b;
  Value *x = widened(b, ranked_input(call, 0, "X", 2, MAX_RANK));
  int64_t size = attribute_count(call, "size");
  PoolAttributes pool = unpadded_pool(POOL_SUM, SHAPE(size, 1));
  pool.window.pad_begin[0] = (size - 1) / 2;
  pool.window.pad_end[0] = size / 2;
  Shape planes = SHAPE(extent_of(x, 0), 1, extent_of(x, 1), extent_between(x, 2, rank_of(x)));
  Value *sum =
      build_reshape(b, build_pool(b, pool, build_reshape(b, mul(b, x, x), planes)), x->shape);
  sum = scaled_by(b, sum, attribute_float(call, "alpha", 1e-4F) / (double)size);
  sum = offset_by(b, sum, attribute_float(call, "bias", 1));
  Value *y = divide(b, x, build_with_number(b, OP_POW, sum, attribute_float(call, "beta", 0.75)));
  set_output(call, 0, build_cast(b, y, input(call, 0)->type));
}

static Shape unpooled_shape(Call *call, const Value *x) {
  Context *cx = call->cx;
  Window window = window_read_over(call, read_kernel_shape(call), x);
  Shape shape = x->shape;
  if (has_input(call, 2)) {
    shape = shape_input(call, 2, "output_shape");
    require_count(cx, "output_shape", shape.rank, rank_of(x));
    return shape;
  }
  for (int i = 0; i < window.rank; i++) {
    const Extent last =
        extent_sub(window.size[i], extent_add(window.pad_begin[i], window.pad_end[i]));
    shape.dims[2 + i] = extent_mul_add(extent_sub(shape.dims[2 + i], 1), window.stride[i], last);
  }
  return shape;
}

static void import_max_unpool(Call *call) {
  Builder *b = call->b;
  Value *x = image_input(call, 0, "X");
  Value *indices = conform_shape(call, "I", index_input(call, 1, "I"), x->shape);
  Shape shape = unpooled_shape(call, x);
  shape_check(call->cx, shape);
  Value *zeros = build_filled(b, x->type, SHAPE(shape_count(shape)), 0);
  Value *y = build_scatter(b, OP_NONE, zeros, 0, VALUES(indices), x);
  set_output(call, 0, build_reshape(b, y, shape));
}

const Operator pool_operators[] = {
    {"AveragePool", 1, 1, 1, TYPES_FLOAT, import_average_pool},
    {"GlobalAveragePool", 1, 1, 1, TYPES_FLOAT, import_global_pool, POOL_AVERAGE},
    {"GlobalLpPool", 1, 1, 1, TYPES_FLOAT, import_global_pool, POOL_SUM},
    {"GlobalMaxPool", 1, 1, 1, TYPES_FLOAT, import_global_pool, POOL_MAX},
    {"LRN", 1, 1, 1, TYPES_FLOAT, import_lrn},
    {"LpPool", 1, 1, 1, TYPES_FLOAT, import_lp_pool},
    {"MaxPool", 1, 1, 1, TYPES_FLOAT | 1 << TYPE_I8 | 1 << TYPE_U8, import_max_pool},
    {"MaxUnpool", 9, 2, 3, TYPES_FLOAT, import_max_unpool},
    {0},
};
