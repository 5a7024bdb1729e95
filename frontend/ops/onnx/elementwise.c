// Arithmetic, comparisons, logic and casts: the operators that are one scalar operation, or nearly.
#include "frontend/ops/compose.h"
#include "frontend/sizes/element.h"

#include <float.h>
#include <math.h>

static void import_unary(Call *call) {
  set_output(call, 0, build_unary(call->b, call->op->variant, input(call, 0)));
}

// Before opset 7, the second operand could be lined up with an axis of the first.
static Value *second_operand(Call *call) {
  Value *x = input(call, 0), *y = input(call, 1);
  if (call->opset >= 7 || !has_attribute(call, "axis") || !attribute_flag(call, "broadcast", false))
    return y;
  int axis = attribute_axis(call, 0, rank_of(x));
  require_rank(call->cx, "B", y, 0, rank_of(x) - axis);
  return placed_at(call->b, y, axis, rank_of(x));
}

static void import_binary(Call *call) {
  Value *y = second_operand(call);
  set_output(call, 0, build_binary(call->b, call->op->variant, input(call, 0), y));
}

static void import_swapped(Call *call) {
  Value *y = second_operand(call);
  set_output(call, 0, build_binary(call->b, call->op->variant, y, input(call, 0)));
}

static void import_variadic(Call *call) {
  Value *result = input(call, 0);
  for (int slot = 1; slot < call->input_count; slot++)
    result = build_binary(call->b, call->op->variant, result, input(call, slot));
  set_output(call, 0, result);
}

static void import_mean(Call *call) {
  Builder *b = call->b;
  Value *total = NULL;
  for (int slot = 0; slot < call->input_count; slot++)
    total = accumulate(b, total, widened(b, input(call, slot)));
  Value *mean = build_with_number(b, OP_DIV, total, call->input_count);
  set_output(call, 0, build_cast(b, mean, input(call, 0)->type));
}

// The exponent has a type of its own. The power is taken in one that holds both.
static void import_pow(Call *call) {
  Builder *b = call->b;
  Value *x = input(call, 0), *y = require_type(call->cx, "Y", second_operand(call), TYPES_NUMBER);
  DType type = x->type;
  if (type != y->type && !dtype_is_float(type))
    type = dtype_is_float(y->type) ? TYPE_F64 : TYPE_I64;
  else if (type != y->type && dtype_is_half(type))
    type = TYPE_F32;
  Value *base = build_cast(b, x, type);
  Value *power = build_binary(b, OP_POW, base, build_cast(b, y, type));
  set_output(call, 0, build_cast(b, power, x->type));
}

static void import_mod(Call *call) {
  Value *x = input(call, 0);
  bool truncates = attribute_flag(call, "fmod", false);
  if (!truncates && dtype_is_float(x->type))
    fail(call->cx, "fmod must be 1 for %s", dtype_name(x->type));
  set_output(call, 0, build_binary(call->b, truncates ? OP_REM : OP_MOD, x, input(call, 1)));
}

static void import_bit_shift(Call *call) {
  require_attribute(call, "direction");
  bool right = ATTRIBUTE_CHOICE(call, "direction", "LEFT", "RIGHT");
  Value *x = input(call, 0), *y = input(call, 1);
  set_output(call, 0, build_binary(call->b, right ? OP_SHIFT_RIGHT : OP_SHIFT_LEFT, x, y));
}

static void import_clip(Call *call) {
  Builder *b = call->b;
  Value *x = input(call, 0);
  Value *low = scalar_input(call, 1, "min"), *high = scalar_input(call, 2, "max");
  if (call->opset < 11) {
    if (low || high) fail(call->cx, "min and max are attributes before opset 11, not inputs");
    low = like(b, x, attribute_float(call, "min", -FLT_MAX));
    high = like(b, x, attribute_float(call, "max", FLT_MAX));
  }
  if (low && high)
    x = build_ternary(b, OP_CLAMP, x, low, high);
  else if (low || high)
    x = build_binary(b, low ? OP_MAX : OP_MIN, x, low ? low : high);
  set_output(call, 0, x);
}

static void import_is_inf(Call *call) {
  Builder *b = call->b;
  Value *x = input(call, 0);
  bool positive = attribute_flag(call, "detect_positive", true);
  bool negative = attribute_flag(call, "detect_negative", true);
  if (positive && negative) x = build_unary(b, OP_ABS, x);
  set_output(call, 0,
             positive || negative
                 ? build_with_number(b, OP_EQUAL, x, positive ? INFINITY : -INFINITY)
                 : build_filled(b, TYPE_BOOL, x->shape, 0));
}

static void import_where(Call *call) {
  Value *condition = input(call, 0), *x = input(call, 1), *y = input(call, 2);
  set_output(call, 0, folded_to_sizes(call, choose(call->b, condition, x, y)));
}

static DType target_type(Call *call) {
  require_attribute(call, "to");
  return dtype_from_onnx(call->cx, attribute_int(call, "to", 0));
}

// A cast is where arithmetic on sizes comes back from a detour through floats or bools.
static void set_cast_output(Call *call, DType type) {
  Value *x = codes_input(call, 0).codes;
  set_output(call, 0, folded_to_sizes(call, build_cast(call->b, x, type)));
}

static void import_cast(Call *call) { set_cast_output(call, target_type(call)); }
static void import_cast_like(Call *call) { set_cast_output(call, input(call, 1)->type); }

static void import_bit_cast(Call *call) {
  set_output(call, 0, build_bitcast(call->b, input(call, 0), target_type(call)));
}

const Operator elementwise_operators[] = {
    {"Abs", 1, 1, 1, TYPES_NUMBER, import_unary, OP_ABS},
    {"Acos", 7, 1, 1, TYPES_FLOAT, import_unary, OP_ACOS},
    {"Acosh", 9, 1, 1, TYPES_FLOAT, import_unary, OP_ACOSH},
    {"Add", 1, 2, 2, TYPES_NUMBER, import_binary, OP_ADD},
    {"And", 1, 2, 2, TYPES_BOOL, import_binary, OP_BIT_AND},
    {"Asin", 7, 1, 1, TYPES_FLOAT, import_unary, OP_ASIN},
    {"Asinh", 9, 1, 1, TYPES_FLOAT, import_unary, OP_ASINH},
    {"Atan", 7, 1, 1, TYPES_FLOAT, import_unary, OP_ATAN},
    {"Atanh", 9, 1, 1, TYPES_FLOAT, import_unary, OP_ATANH},
    {"BitCast", 26, 1, 1, TYPES_ANY, import_bit_cast},
    {"BitShift", 11, 2, 2, TYPES_UNSIGNED, import_bit_shift},
    {"BitwiseAnd", 18, 2, 2, TYPES_INTEGER, import_binary, OP_BIT_AND},
    {"BitwiseNot", 18, 1, 1, TYPES_INTEGER, import_unary, OP_BIT_NOT},
    {"BitwiseOr", 18, 2, 2, TYPES_INTEGER, import_binary, OP_BIT_OR},
    {"BitwiseXor", 18, 2, 2, TYPES_INTEGER, import_binary, OP_BIT_XOR},
    {"Cast", 1, 1, 1, TYPES_ANY, import_cast},
    {"CastLike", 15, 2, 2, TYPES_ANY, import_cast_like},
    {"Ceil", 1, 1, 1, TYPES_FLOAT, import_unary, OP_CEIL},
    {"Clip", 1, 1, 3, TYPES_NUMBER, import_clip},
    {"Cos", 7, 1, 1, TYPES_FLOAT, import_unary, OP_COS},
    {"Cosh", 9, 1, 1, TYPES_FLOAT, import_unary, OP_COSH},
    {"Div", 1, 2, 2, TYPES_NUMBER, import_binary, OP_DIV},
    {"Equal", 1, 2, 2, TYPES_ANY, import_binary, OP_EQUAL},
    {"Erf", 9, 1, 1, TYPES_FLOAT, import_unary, OP_ERF},
    {"Exp", 1, 1, 1, TYPES_FLOAT, import_unary, OP_EXP},
    {"Floor", 1, 1, 1, TYPES_FLOAT, import_unary, OP_FLOOR},
    {"Greater", 1, 2, 2, TYPES_NUMBER, import_swapped, OP_LESS},
    {"GreaterOrEqual", 12, 2, 2, TYPES_NUMBER, import_swapped, OP_LESS_EQUAL},
    {"HardSwish", 14, 1, 1, TYPES_FLOAT, import_unary, OP_HARD_SWISH},
    {"IsInf", 10, 1, 1, TYPES_FLOAT, import_is_inf},
    {"IsNaN", 9, 1, 1, TYPES_FLOAT, import_unary, OP_IS_NAN},
    {"Less", 1, 2, 2, TYPES_NUMBER, import_binary, OP_LESS},
    {"LessOrEqual", 12, 2, 2, TYPES_NUMBER, import_binary, OP_LESS_EQUAL},
    {"Log", 1, 1, 1, TYPES_FLOAT, import_unary, OP_LOG},
    {"Max", 1, 1, VARIADIC, TYPES_NUMBER, import_variadic, OP_MAX},
    {"Mean", 1, 1, VARIADIC, TYPES_FLOAT, import_mean},
    {"Min", 1, 1, VARIADIC, TYPES_NUMBER, import_variadic, OP_MIN},
    {"Mod", 10, 2, 2, TYPES_NUMBER, import_mod},
    {"Mul", 1, 2, 2, TYPES_NUMBER, import_binary, OP_MUL},
    {"Neg", 1, 1, 1, TYPES_FLOAT | TYPES_SIGNED, import_unary, OP_NEG},
    {"Not", 1, 1, 1, TYPES_BOOL, import_unary, OP_NOT},
    {"Or", 1, 2, 2, TYPES_BOOL, import_binary, OP_BIT_OR},
    {"Pow", 1, 2, 2, TYPES_FLOAT | TYPES_SIGNED, import_pow},
    {"Reciprocal", 1, 1, 1, TYPES_FLOAT, import_unary, OP_RECIPROCAL},
    {"Round", 11, 1, 1, TYPES_FLOAT, import_unary, OP_ROUND},
    {"Sign", 9, 1, 1, TYPES_NUMBER, import_unary, OP_SIGN},
    {"Sin", 7, 1, 1, TYPES_FLOAT, import_unary, OP_SIN},
    {"Sinh", 9, 1, 1, TYPES_FLOAT, import_unary, OP_SINH},
    {"Sqrt", 1, 1, 1, TYPES_FLOAT, import_unary, OP_SQRT},
    {"Sub", 1, 2, 2, TYPES_NUMBER, import_binary, OP_SUB},
    {"Sum", 1, 1, VARIADIC, TYPES_NUMBER, import_variadic, OP_ADD},
    {"Tan", 7, 1, 1, TYPES_FLOAT, import_unary, OP_TAN},
    {"Where", 9, 3, 3, TYPES_BOOL, import_where},
    {"Xor", 1, 2, 2, TYPES_BOOL, import_binary, OP_BIT_XOR},
    {0},
};
