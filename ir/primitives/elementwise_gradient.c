// The chain rule through an expression, from its last term to its first. Its inner terms are
// computed again, each as a map of its own, which fusion joins with the derivatives that read them.
#include "ir/primitives/elementwise_gradient.h"

#include "ir/gradient.h"
#include "ir/shorthand.h"

typedef struct {
  Value *value;
  Value *gradient; // it broadcasts to the domain; NULL for zero
  bool is_wanted;
} TermValues;

static Values operands_of(Context *cx, const Term *term, const TermValues *terms) {
  Values operands = {0};
  for (int k = 0; k < term_arity(term); k++) PUSH(cx, &operands, terms[term->operands[k]].value);
  return operands;
}

static Value *build_term(Builder *b, const Node *node, const Term *term, const TermValues *terms) {
  Value *const *in = operands_of(b->graph->cx, term, terms).items;
  switch (term->op) {
  case OP_INPUT: return node_input(node, term->operands[0]);
  case OP_CONSTANT: return build_scalar(b, term->type, term->constant);
  case OP_CAST: return build_cast(b, in[0], term->type);
  case OP_BITCAST: return build_bitcast(b, in[0], term->type);
  default:
    return term_arity(term) == 1   ? build_unary(b, term->op, in[0])
           : term_arity(term) == 2 ? build_binary(b, term->op, in[0], in[1])
                                   : build_ternary(b, term->op, in[0], in[1], in[2]);
  }
}

static TermValues *expand(Builder *b, const Node *node, const bool *wanted) {
  const Expression *expression = node_expression(node);
  TermValues *terms = NEW_ARRAY(b->graph->cx, TermValues, expression->count);
  for (int t = 0; t < expression->count; t++) {
    const Term *term = &expression->items[t];
    const bool is_output = t == expression->count - 1 && node_descriptor(node)->elementwise;
    terms[t].value = is_output ? node_output(node, 0) : build_term(b, node, term, terms);
    terms[t].is_wanted = term->op == OP_INPUT && wanted[term->operands[0]];
    for (int k = 0; k < term_arity(term) && dtype_is_float(term->type); k++)
      terms[t].is_wanted |= terms[term->operands[k]].is_wanted;
  }
  return terms;
}

static void add_to(Builder *b, Value **sum, Value *more) {
  if (more) *sum = accumulate(b, *sum, more);
}

static void propagate(Builder *b, const Node *node, TermValues *terms, Value **of_inputs) {
  Context *cx = b->graph->cx;
  const Expression *expression = node_expression(node);
  const Shape domain = node_domain(cx, node);
  for (int t = expression->count - 1; t >= 0; t--) {
    const Term *term = &expression->items[t];
    Value *y = terms[t].value, *g = terms[t].gradient;
    if (!g) continue;
    if (term->op == OP_INPUT) {
      const Shape shape = node_input(node, term->operands[0])->shape;
      add_to(b, &of_inputs[term->operands[0]],
             build_sum_to(b, build_broadcast(b, g, domain), shape));
    }
    for (int k = 0; k < term_arity(term); k++) {
      TermValues *operand = &terms[term->operands[k]];
      if (!operand->is_wanted) continue;
      add_to(b, &operand->gradient,
             term->op == OP_CAST
                 ? build_cast(b, g, operand->value->type)
                 : build_derivative(b, term->op, operands_of(cx, term, terms), y, g, k));
    }
  }
}

bool map_gradient(Builder *b, const Node *node, const Gradients *gradients) {
  TermValues *terms = expand(b, node, gradients->wanted);
  terms[node->as.map.count - 1].gradient = value_unbroadcast(gradients->of_outputs[0]);
  propagate(b, node, terms, gradients->of_inputs);
  return true;
}

// The gradient by the elements `x` that a reduction combines. Ties share evenly.
static Value *spread(Builder *b, const Node *node, Value *x, Value *g) {
  const ReduceAttributes *reduce = &node->as.reduce;
  if (reduce->combine == OP_ADD) return g;
  x = build_broadcast(b, x, node_domain(b->graph->cx, node));
  if (reduce->combine == OP_MUL) {
    Value *product = build_reduce(b, OP_MUL, build_zero_as_one(b, x), reduce->axes);
    Value *zeros = build_reduce(b, OP_ADD, build_is_zero(b, x), reduce->axes);
    return build_other_factors(b, x, build_binary(b, OP_MUL, g, product), zeros);
  }
  Value *wins = build_binary(b, OP_EQUAL, x, node_output(node, 0));
  Value *winners = build_reduce(b, OP_ADD, build_cast(b, wins, x->type), reduce->axes);
  return zero_unless(b, wins, build_binary(b, OP_DIV, g, winners));
}

bool reduce_gradient(Builder *b, const Node *node, const Gradients *gradients) {
  TermValues *terms = expand(b, node, gradients->wanted);
  TermValues *last = &terms[node->as.reduce.expression.count - 1];
  last->gradient = spread(b, node, last->value, value_unbroadcast(gradients->of_outputs[0]));
  propagate(b, node, terms, gradients->of_inputs);
  return true;
}
