// Pooling, local and global, and its reverse.
#include "frontend/ops/onnx/window.h"

static Shape read_kernel_shape(Call *call) {
  require_attribute(call, "kernel_shape");
  return shape_of_ints(call->cx, attribute_ints(call, "kernel_shape"));
}

// With ceil_mode a last window may hang over the end, provided that it starts within the input.
static PoolAttributes read_pool(Call *call, PoolKind kind, const Value *x) {
  PoolAttributes pool = {kind, window_read_over(call, read_kernel_shape(call), x)};
  const Window *window = &pool.window;
  for (int i = 0; attribute_flag(call, "ceil_mode", false) && i < window->rank; i++) {
    int64_t extent = extent_of(x, 2 + i), travel = window_travel(window, i, extent);
    int64_t last_start = round_up(travel, window->stride[i]);
    if (last_start < extent + window->pad_begin[i]) pool.overhang[i] = last_start - travel;
  }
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
      Value *extent = integer(b, extent_of(x, axis));
      Value *coordinate = build_binary(b, OP_REM, rest, extent);
      position = add(b, mul(b, position, extent), coordinate);
      rest = divide(b, rest, extent);
    }
  }
  Value *plane = build_iota(b, 1, 0, extent_between(x, 0, 2));
  plane = placed_at(b, build_reshape(b, plane, shape_range(x->shape, 0, 2)), 0, rank_of(x));
  return add(b, position, mul(b, plane, integer(b, extent_between(x, 2, rank_of(x)))));
}

static void import_max_pool(Call *call) {
  Value *x = image_input(call, 0, "X");
  PoolAttributes pool = read_pool(call, POOL_MAX, x);
  set_output(call, 0, build_pool(call->b, pool, x));
  if (wants_output(call, 1)) set_output(call, 1, maximum_indices(call, pool, x));
}

static void import_average_pool(Call *call) {
  Value *x = image_input(call, 0, "X");
  bool counts_padding = attribute_flag(call, "count_include_pad", false);
  PoolAttributes pool = read_pool(call, counts_padding ? POOL_AVERAGE_PADDED : POOL_AVERAGE, x);
  set_output(call, 0, build_pool(call->b, pool, x));
}

static Value *norm_pool(Call *call, PoolAttributes pool, Value *x) {
  Builder *b = call->b;
  double p = (double)attribute_within(call, "p", 2, 1, MAX_PARAMETER);
  Value *size = build_unary(b, OP_ABS, widened(b, x));
  Value *sum = build_pool(b, pool, build_with_number(b, OP_POW, size, p));
  return build_cast(b, build_with_number(b, OP_POW, sum, 1 / p), x->type);
}

static void import_lp_pool(Call *call) {
  Value *x = image_input(call, 0, "X");
  set_output(call, 0, norm_pool(call, read_pool(call, POOL_SUM, x), x));
}

static PoolAttributes unpadded_pool(PoolKind kind, Shape size) {
  PoolAttributes pool = {.kind = kind, .window.rank = size.rank};
  for (int i = 0; i < size.rank; i++) {
    pool.window.size[i] = size.dims[i];
    pool.window.stride[i] = pool.window.dilation[i] = 1;
  }
  return pool;
}

static void import_global_pool(Call *call) {
  Builder *b = call->b;
  Value *x = ranked_input(call, 0, "X", 2, MAX_RANK);
  int rank = rank_of(x);
  Shape leading = shape_range(x->shape, 0, 2);
  if (rank == 2 || rank > 2 + MAX_SPATIAL)
    x = build_reshape(b, x, shape_join(call->cx, leading, SHAPE(extent_between(x, 2, rank))));
  PoolAttributes pool = unpadded_pool(call->op->variant, spatial_shape(x));
  Value *y = pool.kind == POOL_SUM ? norm_pool(call, pool, x) : build_pool(b, pool, x);
  set_output(call, 0,
             build_reshape(b, y, shape_join(call->cx, leading, shape_filled(rank - 2, 1))));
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
    shape = shape_of_ints(cx, known_ints(call, 2, "output_shape"));
    require_count(cx, "output_shape", shape.rank, rank_of(x));
    return shape;
  }
  for (int i = 0; i < window.rank; i++)
    shape.dims[2 + i] = checked_add(cx, checked_mul(cx, shape.dims[2 + i] - 1, window.stride[i]),
                                    window.size[i] - window.pad_begin[i] - window.pad_end[i]);
  return shape;
}

static void import_max_unpool(Call *call) {
  Builder *b = call->b;
  Value *x = image_input(call, 0, "X");
  Value *indices = require_shape(call->cx, "I", index_input(call, 1, "I"), x->shape);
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
