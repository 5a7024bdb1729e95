// Scalar operations, and the expressions that elementwise nodes compute with them.
#pragma once

#include "base/context.h"
#include "ir/dtype.h"

typedef enum {
  OP_NONE,
  OP_INPUT, // an element of one of the node's inputs
  OP_CONSTANT,
  OP_CAST,
  OP_BITCAST, // between types of one size
  OP_SELECT,  // a ? b : c
#define OP(name, ...) OP_##name,
#include "ir/scalar_ops.def"
#undef OP
  OP_LIMIT
} ScalarOp;

typedef struct {
  const char *name; // "ADD"
  int arity;
  bool yields_bool;
  const char *source[3]; // by TypeClass; NULL where the table says NEVER or has no row
} ScalarOpInfo;

const ScalarOpInfo *scalar_op_info(ScalarOp op);
bool scalar_op_commutes(ScalarOp op);
// For the operations of the table. `type` is that of the operands; unused ones are ignored.
Scalar scalar_apply(ScalarOp op, DType type, Scalar a, Scalar b, Scalar c);
// The same on `count` elements at once.
void scalar_apply_row(ScalarOp op, DType type, Scalar *out, const Scalar *const operands[3],
                      int count);
// What OP_ADD, OP_MUL, OP_MAX or OP_MIN gives over no elements.
Scalar scalar_identity(ScalarOp op, DType type);

typedef struct {
  ScalarOp op;
  DType type;      // of the result
  int operands[3]; // earlier terms; for OP_INPUT, operands[0] is the input's slot
  Scalar constant;
} Term;

// Terms in order of evaluation. The last is the result.
typedef VECTOR(Term) Expression;

static inline const Term *expression_result(const Expression *expression) {
  return &expression->items[expression->count - 1];
}

// Appends a term and returns its position.
int expression_add(Context *cx, Expression *expression, Term term);
int term_arity(const Term *term);

// op(x, alpha, beta), with as many operands as the operation takes. OP_NONE leaves x as it is.
typedef struct {
  ScalarOp op;
  double alpha, beta;
} Activation;
