// Prints scalar expressions, from the very text in ir/scalar_ops.def that the evaluator compiles.
#include "codegen/generic/nest.h"

#include <ctype.h>

const char *value_type(DType type) {
  return emit_storage_type(dtype_is_half(type) ? TYPE_F32 : type);
}

// GCC 12 vectorises a signed total that wraps into a wrong sum. An unsigned one has the same bits.
DType total_type(DType type, ScalarOp combine) {
  if (dtype_class(type) == CLASS_SIGNED && (combine == OP_ADD || combine == OP_MUL))
    return type == TYPE_I64 ? TYPE_U64 : TYPE_U32;
  return dtype_is_half(type) ? TYPE_F32 : type;
}

static const char *half_suffix(DType type) { return type == TYPE_F16 ? "f16" : "bf16"; }

const char *print_load(const Nest *n, DType type, const char *element) {
  return dtype_is_half(type) ? pool_format(n->cx, "ac_from_%s(%s)", half_suffix(type), element)
                             : element;
}

static const char *print_stored(const Nest *n, DType type, const char *value) {
  return dtype_is_half(type) ? pool_format(n->cx, "ac_to_%s(%s)", half_suffix(type), value) : value;
}

void nest_store(Nest *n, DType type, const char *element, const char *value) {
  text_line(&n->body, "%s = %s;", element, print_stored(n, type, value));
}

const char *nest_variable(Nest *n, DType type, const char *value) {
  const char *name = pool_format(n->cx, "t%d", n->variable_count++);
  text_line(&n->body, "const %s %s = %s;", value_type(type), name, value);
  return name;
}

static const char *function_suffix(DType type) {
  if (dtype_is_float(type)) return type == TYPE_F64 ? "f64" : "f32";
  return dtype_class(type) == CLASS_SIGNED ? "i64" : "u64";
}

// The table's integers have 64 bits, so a narrower result is wrapped to its type.
static const char *print_narrowed(const Nest *n, DType type, const char *value) {
  if (type == TYPE_BOOL) return pool_format(n->cx, "(%s) != 0", value);
  if (dtype_is_float(type) || dtype_size(type) == 8) return value;
  return pool_format(n->cx, "(%s)(%s)", value_type(type), value);
}

const char *print_operation(const Nest *n, ScalarOp op, DType type, const char *const operands[3]) {
  const ScalarOpInfo *info = scalar_op_info(op);
  // C would promote narrow unsigned operands to int, where a product can overflow.
  const bool widens = dtype_class(type) == CLASS_UNSIGNED && dtype_size(type) < 4 && op == OP_MUL;
  Text out = text_new(n->cx);
  for (const char *at = info->source[dtype_class(type)]; *at;) {
    int length = 1;
    while (isalpha((unsigned char)*at) && (isalnum((unsigned char)at[length]) || at[length] == '_'))
      length++;
    if (length == 1 && *at >= 'a' && *at <= 'c')
      text_print(&out, "%s%s", widens ? "(uint32_t)" : "", operands[*at - 'a']);
    else if (length > 1 && at[length] == '(')
      text_print(&out, "ac_%.*s_%s", length, at, function_suffix(type));
    else
      text_append(&out, at, (size_t)length);
    at += length;
  }
  return info->yields_bool ? out.chars : print_narrowed(n, type, out.chars);
}

void nest_combine_into(Nest *n, ScalarOp combine, DType type, const char *element,
                       const char *update) {
  const char *operands[3] = {nest_variable(n, type, print_load(n, type, element))};
  operands[1] = nest_variable(n, type, print_load(n, type, update));
  nest_store(n, type, element, print_operation(n, combine, type, operands));
}

const char *print_sort_key(const Nest *n, const char *element) {
  const DType type = n->step->inputs[0].value->type;
  return pool_format(n->cx, "%sac_key_%s(%s)", n->step->node->as.along.descending ? "~" : "",
                     dtype_is_float(type) ? "f64" : function_suffix(type),
                     print_load(n, type, element));
}

static const char *print_cast(const Nest *n, DType from, DType to, const char *value) {
  if (to == TYPE_BOOL) return pool_format(n->cx, "%s != 0", value);
  if (from == TYPE_F64 && dtype_is_half(to)) // by way of a float it would be rounded twice
    return print_load(n, to, pool_format(n->cx, "ac_f64_to_%s(%s)", half_suffix(to), value));
  if (dtype_is_float(from) && !dtype_is_float(to))
    value = pool_format(n->cx, "ac_to_%s(%s)", to == TYPE_U64 ? "u64" : "i64", value);
  return pool_format(n->cx, "(%s)%s", value_type(to), value);
}

static const char *print_bitcast(Nest *n, DType from, DType to, const char *value) {
  const int id = n->variable_count++;
  text_line(&n->body, "const %s from%d = %s;", emit_storage_type(from), id,
            print_stored(n, from, value));
  text_line(&n->body, "%s to%d;", emit_storage_type(to), id);
  text_line(&n->body, "memcpy(&to%d, &from%d, sizeof to%d);", id, id, id);
  return pool_format(n->cx, "%sto%d", to == TYPE_BOOL ? "!!" : "", id);
}

static const char *print_term(Nest *n, const Term *term, DType from,
                              const char *const operands[3]) {
  switch (term->op) {
  case OP_CONSTANT: return emit_literal(n->cx, term->type, term->constant);
  case OP_SELECT: return pool_format(n->cx, "%s ? %s : %s", operands[0], operands[1], operands[2]);
  case OP_BITCAST:
    return print_load(n, term->type, print_bitcast(n, from, term->type, operands[0]));
  default: {
    const char *exact = term->op == OP_CAST ? print_cast(n, from, term->type, operands[0])
                                            : print_operation(n, term->op, from, operands);
    return print_load(n, term->type,
                      print_stored(n, term->type, exact)); // fusing skips no rounding
  }
  }
}

const char *nest_expression(Nest *n, const char *const *elements) {
  const Expression *expression = node_expression(n->step->node);
  const char **names = NEW_ARRAY(n->cx, const char *, expression->count);
  for (int t = 0; t < expression->count; t++) {
    const Term *term = &expression->items[t];
    const char *operands[3] = {0};
    for (int k = 0; k < term_arity(term); k++) operands[k] = names[term->operands[k]];
    const DType from = term_arity(term) ? expression->items[term->operands[0]].type : term->type;
    names[t] =
        nest_variable(n, term->type,
                      term->op == OP_INPUT ? print_load(n, term->type, elements[term->operands[0]])
                                           : print_term(n, term, from, operands));
  }
  return names[expression->count - 1];
}
