// The derivative of every float operation of scalar_ops.def.
//
// Kinks and ties go as in PyTorch. A derivative is written in terms of the result where it can be,
// since the next layer keeps that anyway and the operand can then die.
#include "ir/gradient.h"

// y = op(x, p, q), and the gradient g by y.
typedef struct {
  Builder *b;
  Value *x, *p, *q, *y, *g;
} Point;

enum { BY_X, BY_P, BY_Q };

// Shorthand for the formulas below, in which `at` is the Point.
#define NUMBER(n) build_number(at->b, at->y->type, n)
#define CALL(op, x) build_unary(at->b, OP_##op, x)
#define ADD(x, y) build_binary(at->b, OP_ADD, x, y)
#define SUB(x, y) build_binary(at->b, OP_SUB, x, y)
#define MUL(x, y) build_binary(at->b, OP_MUL, x, y)
#define DIV(x, y) build_binary(at->b, OP_DIV, x, y)
#define LESS(x, y) build_binary(at->b, OP_LESS, x, y)
#define AT_MOST(x, y) build_binary(at->b, OP_LESS_EQUAL, x, y)
#define EQUAL(x, y) build_binary(at->b, OP_EQUAL, x, y)
#define BOTH(x, y) build_binary(at->b, OP_BIT_AND, x, y)
#define CHOOSE(condition, x, y) build_ternary(at->b, OP_SELECT, condition, x, y)
#define WHERE(condition, x) CHOOSE(condition, x, NUMBER(0))
#define UNLESS(condition, x) CHOOSE(condition, NUMBER(0), x)

static Value *square(const Point *at, Value *x) { return MUL(x, x); }

static bool is_nonzero_number(const Value *x) {
  double number;
  return value_is_number(x, &number) && number != 0;
}

// For a slope that may not be finite. No gradient arrives in a branch that a select or a clamp has
// masked out, such as the exponential of ELU's large inputs, and none may leave it.
static Value *unbounded(const Point *at, Value *gradient) {
  return is_nonzero_number(at->g) ? gradient : UNLESS(EQUAL(at->g, NUMBER(0)), gradient);
}

static Value *of_quotient(const Point *at, int by) {
  if (by == BY_P) return unbounded(at, CALL(NEG, DIV(MUL(at->g, at->y), at->p)));
  Value *gradient = DIV(at->g, at->p);
  return is_nonzero_number(at->p) ? gradient : unbounded(at, gradient);
}

static Value *of_power(const Point *at, int by) {
  Value *x = at->x, *p = at->p, *g = at->g, *zero = NUMBER(0);
  if (by == BY_P)
    return unbounded(
        at, UNLESS(BOTH(EQUAL(x, zero), AT_MOST(zero, p)), MUL(g, MUL(at->y, CALL(LOG, x)))));
  double exponent;
  const bool is_known = value_is_number(p, &exponent);
  if (is_known && exponent == 0) return NULL;
  if (is_known && exponent == 1) return g;
  if (is_known && exponent == 2) return MUL(MUL(g, p), x);
  Value *gradient = MUL(MUL(g, p), build_binary(at->b, OP_POW, x, SUB(p, NUMBER(1))));
  return unbounded(at, is_known ? gradient : UNLESS(EQUAL(p, zero), gradient));
}

// The gradient by the operand that wins when `low < high`. A tie is shared.
static Value *of_extreme(const Point *at, Value *low, Value *high) {
  return UNLESS(LESS(high, low), CHOOSE(EQUAL(low, high), MUL(at->g, NUMBER(0.5)), at->g));
}

static Value *result_between(const Point *at, Value *low, Value *high) {
  return BOTH(LESS(low, at->y), LESS(at->y, high));
}

// With fixed bounds it is ReLU6 or hardtanh, which pass nothing at a bound. Otherwise x gets ties.
static Value *of_clamp(const Point *at, int by) {
  Value *x = at->x, *low = at->p, *high = at->q;
  if (by == BY_P) return WHERE(BOTH(LESS(x, low), AT_MOST(low, high)), at->g);
  if (by == BY_Q) return UNLESS(BOTH(AT_MOST(x, high), AT_MOST(low, high)), at->g);
  if (low->constant && high->constant) return WHERE(result_between(at, low, high), at->g);
  return WHERE(BOTH(AT_MOST(low, x), AT_MOST(x, high)), at->g);
}

static Value *of_leaky_relu(const Point *at, int by) {
  double slope;
  const bool keeps_sign = value_is_number(at->p, &slope) && slope >= 0;
  Value *is_positive = LESS(NUMBER(0), keeps_sign ? at->y : at->x);
  return by == BY_P ? UNLESS(is_positive, MUL(at->g, at->x))
                    : CHOOSE(is_positive, at->g, MUL(at->g, at->p));
}

static Value *of_hard_sigmoid(const Point *at, int by) {
  Value *inner = by == BY_Q ? at->g : MUL(at->g, by == BY_X ? at->p : at->x);
  return WHERE(result_between(at, NUMBER(0), NUMBER(1)), inner);
}

static Value *of_hard_swish(const Point *at) {
  Value *x = at->x, *bend = MUL(at->g, ADD(DIV(x, NUMBER(3)), NUMBER(0.5)));
  return WHERE(LESS(NUMBER(-3), x), CHOOSE(LESS(x, NUMBER(3)), bend, at->g));
}

// The slope of x sigmoid(u), given x du/dx.
static Value *gated_slope(const Point *at, Value *u, Value *x_du) {
  Value *gate = CALL(SIGMOID, u);
  return MUL(gate, ADD(MUL(x_du, SUB(NUMBER(1), gate)), NUMBER(1)));
}

static Value *gelu_tanh_slope(const Point *at) {
  const double linear = 1.5957691216057308, cubic = linear * 0.044715;
  Value *x = at->x, *xx = square(at, x);
  Value *u = MUL(x, ADD(MUL(xx, NUMBER(cubic)), NUMBER(linear)));
  return gated_slope(at, u, MUL(x, ADD(MUL(xx, NUMBER(3 * cubic)), NUMBER(linear))));
}

static Value *erf_slope(const Point *at, Value *x) {
  return MUL(CALL(EXP, CALL(NEG, square(at, x))), NUMBER(1.1283791670955126)); // 2 / sqrt(pi)
}

static Value *gelu_slope(const Point *at) {
  Value *u = MUL(at->x, NUMBER(0.70710678118654752));
  Value *erf = CALL(ERF, u);
  return ADD(MUL(ADD(erf, MUL(u, erf_slope(at, u))), NUMBER(0.5)), NUMBER(0.5));
}

static Value *derivative(const Point *at, ScalarOp op, int by) {
  Value *x = at->x, *p = at->p, *y = at->y, *g = at->g, *one = NUMBER(1);
  switch (op) {
  case OP_SELECT: return by == BY_P ? WHERE(x, g) : UNLESS(x, g);
  case OP_ADD: return g;
  case OP_SUB: return by == BY_X ? g : CALL(NEG, g);
  case OP_MUL: return MUL(g, by == BY_X ? p : x);
  case OP_DIV: return of_quotient(at, by);
  case OP_REM: return by == BY_X ? g : unbounded(at, MUL(g, CALL(ROUND, DIV(SUB(y, x), p))));
  case OP_POW: return of_power(at, by);
  case OP_MAX: return by == BY_X ? of_extreme(at, p, x) : of_extreme(at, x, p);
  case OP_MIN: return by == BY_X ? of_extreme(at, x, p) : of_extreme(at, p, x);
  case OP_CLAMP: return of_clamp(at, by);
  case OP_NEG: return CALL(NEG, g);
  case OP_ABS: return MUL(g, CALL(SIGN, x));
  case OP_SIGN:
  case OP_FLOOR:
  case OP_CEIL:
  case OP_ROUND: return NULL;
  case OP_RECIPROCAL: return unbounded(at, CALL(NEG, MUL(g, square(at, y))));
  // At zero it gives the norm of a zero vector the gradient zero.
  case OP_SQRT: return WHERE(LESS(NUMBER(0), y), DIV(g, ADD(y, y)));
  case OP_EXP: return unbounded(at, MUL(g, y));
  case OP_EXPM1: return unbounded(at, MUL(g, ADD(y, one)));
  case OP_LOG: return unbounded(at, DIV(g, x));
  case OP_LOG1P: return unbounded(at, DIV(g, ADD(x, one)));
  case OP_ERF: return MUL(g, erf_slope(at, x));
  case OP_SIN: return MUL(g, CALL(COS, x));
  case OP_COS: return CALL(NEG, MUL(g, CALL(SIN, x)));
  case OP_TAN: return MUL(g, ADD(square(at, y), one));
  case OP_ASIN: return unbounded(at, DIV(g, CALL(SQRT, SUB(one, square(at, x)))));
  case OP_ACOS: return unbounded(at, CALL(NEG, DIV(g, CALL(SQRT, SUB(one, square(at, x))))));
  case OP_ATAN: return DIV(g, ADD(square(at, x), one));
  case OP_SINH: return unbounded(at, MUL(g, CALL(COSH, x)));
  case OP_COSH: return unbounded(at, MUL(g, CALL(SINH, x)));
  case OP_TANH: return MUL(g, SUB(one, square(at, y)));
  case OP_ASINH: return DIV(g, CALL(SQRT, ADD(square(at, x), one)));
  case OP_ACOSH: return unbounded(at, DIV(g, CALL(SQRT, SUB(square(at, x), one))));
  case OP_ATANH: return unbounded(at, DIV(g, SUB(one, square(at, x))));
  case OP_RELU: return WHERE(LESS(NUMBER(0), y), g);
  case OP_LEAKY_RELU: return of_leaky_relu(at, by);
  case OP_SIGMOID: return MUL(g, MUL(y, SUB(one, y)));
  case OP_SILU: return MUL(g, gated_slope(at, x, x));
  case OP_GELU: return MUL(g, gelu_slope(at));
  case OP_GELU_TANH: return MUL(g, gelu_tanh_slope(at));
  case OP_HARD_SIGMOID: return of_hard_sigmoid(at, by);
  case OP_HARD_SWISH: return of_hard_swish(at);
  default: fail(at->b->graph->cx, "the operation %s has no derivative", scalar_op_info(op)->name);
  }
}

Value *build_derivative(Builder *b, ScalarOp op, Values operands, Value *y, Value *g, int by) {
  Value *in[3] = {0};
  for (int i = 0; i < operands.count; i++) in[i] = operands.items[i];
  return derivative(&(Point){b, in[0], in[1], in[2], y, g}, op, by);
}

Value *build_activation_gradient(Builder *b, Activation activation, Value *x, Value *y, Value *g) {
  if (activation.op == OP_NONE) return g;
  Value *alpha = build_number(b, y->type, activation.alpha);
  return build_derivative(b, activation.op,
                          VALUES(x, alpha, build_number(b, y->type, activation.beta)), y, g, BY_X);
}
