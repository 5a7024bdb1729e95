// Compiles scalar_ops.def for the evaluator: in double precision and 64-bit integers, with each
// result then narrowed to its type.
#include "ir/scalar.h"

#include <math.h>

static const ScalarOpInfo infos[OP_LIMIT] = {
    [OP_NONE] = {"NONE", 0}, [OP_INPUT] = {"INPUT", 0},     [OP_CONSTANT] = {"CONSTANT", 0},
    [OP_CAST] = {"CAST", 1}, [OP_BITCAST] = {"BITCAST", 1}, [OP_SELECT] = {"SELECT", 3},
#define SAME false
#define TRUTH true
// The placeholder expands to nothing before it is quoted, which leaves an empty string.
#define NEVER
#define QUOTE(...) #__VA_ARGS__
#define SOURCE(...) (sizeof QUOTE(__VA_ARGS__) > 1 ? QUOTE(__VA_ARGS__) : NULL)
#define OP(name, arity, result, floats, signeds, unsigneds)                                        \
  [OP_##name] = {#name, arity, result, {SOURCE(floats), SOURCE(signeds), SOURCE(unsigneds)}},
#include "ir/scalar_ops.def"
#undef OP
#undef NEVER
};

const ScalarOpInfo *scalar_op_info(ScalarOp op) { return &infos[op]; }

bool scalar_op_commutes(ScalarOp op) {
  return op == OP_ADD || op == OP_MUL || op == OP_MAX || op == OP_MIN || op == OP_EQUAL ||
         op == OP_BIT_AND || op == OP_BIT_OR || op == OP_BIT_XOR;
}

// Signed arithmetic wraps, and no division traps.
static int64_t add(int64_t a, int64_t b) { return (int64_t)((uint64_t)a + (uint64_t)b); }
static int64_t sub(int64_t a, int64_t b) { return (int64_t)((uint64_t)a - (uint64_t)b); }
static int64_t mul(int64_t a, int64_t b) { return (int64_t)((uint64_t)a * (uint64_t)b); }
static int64_t quotient(int64_t a, int64_t b) { return b == 0 ? 0 : b == -1 ? sub(0, a) : a / b; }
static int64_t rem(int64_t a, int64_t b) { return b == 0 || b == -1 ? 0 : a % b; }

static int64_t mod(int64_t a, int64_t b) {
  const int64_t r = rem(a, b);
  return r != 0 && (r < 0) != (b < 0) ? r + b : r;
}

static uint64_t unsigned_power(uint64_t base, uint64_t exponent) {
  uint64_t result = 1;
  for (; exponent; exponent >>= 1, base *= base)
    if (exponent & 1) result *= base;
  return result;
}

static int64_t signed_power(int64_t base, int64_t exponent) {
  if (exponent < 0 && base != 1 && base != -1) return 0;
  return (int64_t)unsigned_power((uint64_t)base, (uint64_t)exponent);
}

static double sigmoid(double x) { return 1 / (1 + exp(-x)); }
static double gelu(double x) { return x / 2 * erfc(-x * M_SQRT1_2); }
static double gelu_tanh(double x) {
  return x * sigmoid(sqrt(8 / M_PI) * (x + 0.044715 * x * x * x));
}

#define power(a, b) _Generic(a, int64_t : signed_power, uint64_t : unsigned_power)(a, b)
#define clamp(x, low, high)                                                                        \
  (((x) < (low) ? (low) : (x)) > (high) ? (high) : (x) < (low) ? (low) : (x))
#define NEVER 0

// One loop for each operation and class, so that the choice is made once a row.
#define ROW(Type, member, result, expression)                                                      \
  for (int i = 0; i < count; i++) {                                                                \
    const Type a = x[i].member, b = y[i].member, c = z[i].member;                                  \
    const Type value = (Type)(expression);                                                         \
    out[i] = (result) ? (Scalar){.u = value != 0} : (Scalar){.member = value};                     \
    (void)a, (void)b, (void)c;                                                                     \
  }
#define OP(name, arity, result, floats, signeds, unsigneds)                                        \
  static void apply_##name(TypeClass class, Scalar *out, const Scalar *x, const Scalar *y,         \
                           const Scalar *z, int count) {                                           \
    if (class == CLASS_FLOAT) ROW(double, f, result, floats)                                       \
    if (class == CLASS_SIGNED) ROW(int64_t, i, result, signeds)                                    \
    if (class == CLASS_UNSIGNED) ROW(uint64_t, u, result, unsigneds)                               \
  }
#include "ir/scalar_ops.def"
#undef OP

typedef void RowFunction(TypeClass, Scalar *, const Scalar *, const Scalar *, const Scalar *, int);
static RowFunction *const row_functions[OP_LIMIT] = {
#define OP(name, ...) [OP_##name] = apply_##name,
#include "ir/scalar_ops.def"
#undef OP
};

void scalar_apply_row(ScalarOp op, DType type, Scalar *out, const Scalar *const operands[3],
                      int count) {
  const int arity = infos[op].arity;
  row_functions[op](dtype_class(type), out, operands[0], operands[arity > 1 ? 1 : 0],
                    operands[arity > 2 ? 2 : 0], count);
  if (infos[op].yields_bool) return;
  for (int i = 0; i < count; i++) out[i] = scalar_narrow(type, out[i]);
}

Scalar scalar_apply(ScalarOp op, DType type, Scalar a, Scalar b, Scalar c) {
  Scalar result;
  scalar_apply_row(op, type, &result, (const Scalar *[]){&a, &b, &c}, 1);
  return result;
}

Scalar scalar_identity(ScalarOp op, DType type) {
  if (op == OP_MAX) return dtype_lowest(type);
  if (op == OP_MIN) return dtype_highest(type);
  return scalar_of(type, op == OP_MUL ? 1 : 0);
}

int expression_add(Context *cx, Expression *expression, Term term) {
  PUSH(cx, expression, term);
  return expression->count - 1;
}

int term_arity(const Term *term) { return infos[term->op].arity; }
