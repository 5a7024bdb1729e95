// Tensors that are a function of position: constants, ranges, diagonals and one-hot codes.
#include "frontend/ops/compose.h"
#include "frontend/sizes/element.h"

#include <math.h>

static void import_constant_of_shape(Call *call) {
  Builder *b = call->b;
  Shape shape = shape_input(call, 0, "the shape");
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

static Extent fixed_length(Call *call, const Value *start, const Value *limit, const Value *delta) {
  const double length =
      range_length(start->type, tensor_get(start->constant, 0), tensor_get(limit->constant, 0),
                   tensor_get(delta->constant, 0));
  if (!(length <= (double)MAX_ELEMENTS)) fail(call->cx, "the range is endless or too long");
  return (int64_t)fmax(length, 0);
}

static Value *wide(Builder *b, Value *x) {
  return build_cast(b, x, dtype_is_float(x->type) ? TYPE_F64 : TYPE_I64);
}

// The same as a computation, in the form that is most likely to be a formula of a size.
static Value *computed_length(Call *call, Value *start, Value *limit, Value *delta) {
  Builder *b = call->b;
  double number, step = 0;
  Extent known;
  Inquiry inquiry = inquiry_new(call);
  const bool is_float = dtype_is_float(start->type), has_step = value_is_number(delta, &step);
  if (has_step && step == 0) fail(call->cx, "the range is endless or too long");
  build_check(b, build_cast(b, delta, TYPE_BOOL), "its delta is zero");
  Value *span = wide(b, limit);
  if (!is_float && element_difference(&inquiry, (Element){limit}, (Element){start}, &known))
    span = size_value(b, known);
  else if (!value_is_number(start, &number) || number != 0)
    span = sub(b, span, wide(b, start));
  if (is_float || !has_step || fabs(step) > (double)MAX_ELEMENTS) {
    Value *steps = divide(b, as_real(b, span), as_real(b, wide(b, delta)));
    return build_with_number(b, OP_MAX, build_cast(b, build_unary(b, OP_CEIL, steps), TYPE_I64), 0);
  }
  span = build_with_number(b, OP_MAX, step < 0 ? build_unary(b, OP_NEG, span) : span, 0);
  step = fabs(step);
  return step == 1 ? span : build_with_number(b, OP_DIV, offset_by(b, span, step - 1), step);
}

static Value *range_input(Call *call, int slot, const char *what) {
  require_type(call->cx, what, input(call, slot), 1U << input(call, 0)->type);
  Value *x = scalar_input(call, slot, what);
  if (x->constant || !element_is_pinned(call, (Element){x})) return x;
  return build_scalar(call->b, x->type, tensor_get(known_input(call, slot), 0));
}

static void import_range(Call *call) {
  Builder *b = call->b;
  Value *start = range_input(call, 0, "start");
  Value *limit = range_input(call, 1, "limit");
  Value *delta = range_input(call, 2, "delta");
  const Extent length =
      start->constant && limit->constant && delta->constant
          ? fixed_length(call, start, limit, delta)
          : element_extent(call, (Element){computed_length(call, start, limit, delta)}, 0,
                           NO_CEILING);
  Value *step = wide(b, delta);
  Value *offsets = mul(b, build_cast(b, build_iota(b, 1, 0, length), step->type), step);
  set_output(call, 0, build_cast(b, add(b, offsets, wide(b, start)), start->type));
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
  Extent depth = extent_input(call, 1, "depth", 1, MAX_ELEMENTS);
  int rank = rank_of(indices) + 1, axis = attribute_axis(call, -1, rank);
  Value *from_end = add(b, indices, size_value(b, depth));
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
