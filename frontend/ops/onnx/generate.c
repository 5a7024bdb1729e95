// Tensors that are a function of position: constants, ranges, diagonals and one-hot codes.
#include "frontend/ops/compose.h"

#include <math.h>

static void import_constant_of_shape(Call *call) {
  Builder *b = call->b;
  Shape shape = shape_of_ints(call->cx, known_ints(call, 0, "the shape"));
  const Tensor *value = attribute_tensor(call, "value");
  if (value && tensor_count(value) != 1) fail(call->cx, "value must be one number");
  Value *fill =
      value ? build_scalar(b, value->type, tensor_get(value, 0)) : build_number(b, TYPE_F32, 0);
  set_output(call, 0, build_broadcast(b, fill, shape));
}

// Exact for integers, where limit - start may not fit their type.
static double range_length(DType type, Scalar start, Scalar limit, Scalar delta) {
  if (dtype_is_float(type)) return ceil((limit.f - start.f) / delta.f);
  if (delta.i == 0) return NAN;
  if (delta.i > 0 ? limit.i <= start.i : limit.i >= start.i) return 0;
  uint64_t count = delta.i > 0 ? (limit.u - start.u - 1) / delta.u + 1
                               : (start.u - limit.u - 1) / (0 - delta.u) + 1;
  return (double)count;
}

static void import_range(Call *call) {
  Builder *b = call->b;
  DType type = input(call, 0)->type;
  static const char *const names[] = {"start", "limit", "delta"};
  Scalar bounds[3];
  for (int slot = 0; slot < 3; slot++) {
    require_type(call->cx, names[slot], input(call, slot), 1U << type);
    scalar_input(call, slot, names[slot]);
    bounds[slot] = tensor_get(known_input(call, slot), 0);
  }
  double length = range_length(type, bounds[0], bounds[1], bounds[2]);
  if (!(length <= (double)MAX_ELEMENTS)) fail(call->cx, "the range is endless or too long");
  DType wide = dtype_is_float(type) ? TYPE_F64 : TYPE_I64;
  Value *steps = build_cast(b, build_iota(b, 1, 0, (int64_t)fmax(length, 0)), wide);
  Value *offsets = mul(b, steps, build_scalar(b, wide, bounds[2]));
  set_output(call, 0, build_cast(b, add(b, offsets, build_scalar(b, wide, bounds[0])), type));
}

// The column that diagonal `k` crosses in each row of the last two axes, as [rows, 1].
static Value *diagonal_columns(Builder *b, const Value *x, Value *k) {
  k = clamped(b, build_cast(b, k, TYPE_I64), (double)-MAX_ELEMENTS, (double)MAX_ELEMENTS);
  return add(b, build_iota(b, 2, 0, extent_of(x, -2)), k);
}

static void import_eye_like(Call *call) {
  Builder *b = call->b;
  Value *x = ranked_input(call, 0, "input", 2, 2);
  Value *diagonal = diagonal_columns(b, x, integer(b, attribute_int(call, "k", 0)));
  Value *eye = equal(b, build_iota(b, 2, 1, extent_of(x, 1)), diagonal);
  set_output(call, 0, build_cast(b, eye, attribute_dtype(call, "dtype", x->type)));
}

static void import_trilu(Call *call) {
  Builder *b = call->b;
  Value *x = ranked_input(call, 0, "input", 2, MAX_RANK), *k = scalar_input(call, 1, "k");
  Value *diagonal = diagonal_columns(b, x, k ? k : integer(b, 0));
  Value *column = build_iota(b, 2, 1, extent_of(x, -1));
  Value *kept = attribute_flag(call, "upper", true) ? at_most(b, diagonal, column)
                                                    : at_most(b, column, diagonal);
  set_output(call, 0, zero_unless(b, kept, x));
}

static void import_one_hot(Call *call) {
  Builder *b = call->b;
  Value *indices = build_cast(b, input(call, 0), TYPE_I64);
  Value *values = require_shape(call->cx, "values", input(call, 2), SHAPE(2));
  int64_t depth = known_int(call, 1, "depth", 1, MAX_ELEMENTS);
  int rank = rank_of(indices) + 1, axis = attribute_axis(call, -1, rank);
  Value *from_end = add(b, indices, integer(b, depth));
  indices = choose(b, less(b, indices, integer(b, 0)), from_end, indices);
  indices = build_unsqueeze(b, indices, axis);
  Value *is_hot = equal(b, indices, build_iota(b, rank, axis, depth));
  Value *off = build_pick(b, values, 0, 0), *on = build_pick(b, values, 0, 1);
  set_output(call, 0, choose(b, is_hot, on, off));
}

const Operator generate_operators[] = {
    {"ConstantOfShape", 9, 1, 1, TYPES_INTEGER, import_constant_of_shape},
    {"EyeLike", 9, 1, 1, TYPES_ANY, import_eye_like},
    {"OneHot", 9, 3, 3, TYPES_NUMBER, import_one_hot},
    {"Range", 11, 3, 3, TYPES_FLOAT | TYPES_SIGNED, import_range},
    {"Trilu", 14, 1, 2, TYPES_ANY, import_trilu},
    {0},
};
