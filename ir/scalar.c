// Compiles scalar_ops.def for the evaluator: in double precision and 64-bit integers, with each
// result then narrowed to its type.
#include "ir/scalar.h"

#include "runtime/abi/scalar.h"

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

// The table's calls that libm lacks are the runtime's own, chosen by the operand a of ROW.
#define add ac_add_i64
#define sub ac_sub_i64
#define mul ac_mul_i64
#define quotient ac_quotient_i64
#define rem ac_rem_i64
#define mod ac_mod_i64
#define rescale ac_rescale_i64
#define sigmoid ac_sigmoid_f64
#define gelu ac_gelu_f64
#define gelu_tanh ac_gelu_tanh_f64
#define power _Generic(a, int64_t : ac_power_i64, uint64_t : ac_power_u64)
#define clamp _Generic(a, double : ac_clamp_f64, int64_t : ac_clamp_i64, uint64_t : ac_clamp_u64)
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
