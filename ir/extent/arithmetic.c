// Arithmetic on extents. Each result is brought to a normal form, so that a size which a model
// works out in two ways is usually one formula.
#include "ir/extent/formula.h"

#include <stdlib.h>

static bool are_numbers(Extent a, Extent b) { return !extent_varies(a) && !extent_varies(b); }

static Extent add_multiple(Extent a, Extent b, int64_t factor) {
  if (are_numbers(a, b)) return extent_from(saturating_add(a, saturating_mul(b, factor)));
  if (b == 0) return a;
  Polynomial sum, addend;
  polynomial_load(&sum, a);
  polynomial_load(&addend, b);
  polynomial_add_scaled(&sum, &addend, factor);
  return extent_of_polynomial(symbols_of(a, b), &sum);
}

Extent extent_add(Extent a, Extent b) { return add_multiple(a, b, 1); }
Extent extent_sub(Extent a, Extent b) { return add_multiple(a, b, -1); }

Extent extent_mul(Extent a, Extent b) {
  if (are_numbers(a, b)) return extent_from(saturating_mul(a, b));
  if (a == 1 || b == 1) return a == 1 ? b : a;
  Polynomial left, right, product;
  polynomial_load(&left, a);
  polynomial_load(&right, b);
  polynomial_clear(&product);
  polynomial_add_product(&product, &left, &right);
  return extent_of_polynomial(symbols_of(a, b), &product);
}

// Comparisons

static bool exceeds_by(Extent a, Extent b, int64_t margin) {
  if (a == b) return margin <= 0;
  if (extent_least(a) > extent_largest(b)) return true;
  if (!extent_varies(a) || !extent_varies(b))
    return margin <= 0 && extent_least(a) == extent_largest(b);
  return extent_least(extent_sub(a, b)) >= margin;
}

bool extent_at_most(Extent a, Extent b) { return exceeds_by(b, a, 0); }
bool extent_below(Extent a, Extent b) { return exceeds_by(b, a, 1); }

bool extent_same(Extent a, Extent b) {
  return a == b || (extent_varies(a) && extent_varies(b) && extent_sub(a, b) == 0);
}

// Quotients

int64_t greatest_divisor(int64_t a, int64_t b) { return b ? greatest_divisor(b, a % b) : llabs(a); }

static Extent quotient_atom(Extent a, Extent b) {
  Symbols *symbols = symbols_of(a, b);
  return extent_of_atom(symbols,
                        atom_intern(symbols, (Atom){.kind = ATOM_QUOTIENT, .left = a, .right = b}));
}

// A term that is just a quotient by a number, or NULL.
static const Atom *plain_quotient_in(const Polynomial *p) {
  for (int i = 0; i < p->count; i++) {
    const Monomial *term = &p->terms[i];
    if (term->coefficient == 1 && term->degree == 1 && term->atoms[0]->kind == ATOM_QUOTIENT &&
        !extent_varies(term->atoms[0]->right))
      return term->atoms[0];
  }
  return NULL;
}

// For a `rest` whose coefficients are all from 0 to divisor - 1.
static Extent divide_rest(Symbols *symbols, Polynomial *rest, int64_t divisor) {
  int64_t common = divisor;
  for (int i = 0; i < rest->count; i++)
    if (rest->terms[i].degree) common = greatest_divisor(common, rest->terms[i].coefficient);
  Polynomial reduced;
  polynomial_clear(&reduced);
  for (int i = 0; i < rest->count; i++) {
    rest->terms[i].coefficient /= common;
    polynomial_add_monomial(&reduced, &rest->terms[i]);
  }
  divisor /= common;
  const Extent numerator = extent_of_polynomial(symbols, &reduced);
  if (!extent_varies(numerator)) return floor_div(numerator, divisor);

  const Atom *inner = plain_quotient_in(&reduced);
  if (!inner) return quotient_atom(numerator, divisor);
  // (x/a + y)/b is (x + a*y)/(a*b).
  const Extent others = extent_sub(numerator, extent_of_atom(symbols, inner));
  return extent_div(extent_mul_add(inner->right, others, inner->left),
                    extent_mul(inner->right, divisor));
}

// Whole multiples of the divisor come out of the quotient.
static Extent divide_by_number(Extent a, int64_t divisor) {
  const Formula *formula = formula_of(a);
  Polynomial whole, rest;
  polynomial_clear(&whole);
  polynomial_clear(&rest);
  for (int i = 0; i < formula->count; i++) {
    Monomial term = formula->terms[i];
    const int64_t coefficient = term.coefficient;
    term.coefficient = floor_div(coefficient, divisor);
    polynomial_add_monomial(&whole, &term);
    term.coefficient = coefficient % divisor + (coefficient % divisor < 0 ? divisor : 0);
    polynomial_add_monomial(&rest, &term);
  }
  const Extent outside = extent_of_polynomial(formula->symbols, &whole);
  return extent_add(outside, divide_rest(formula->symbols, &rest, divisor));
}

bool extent_divides(Extent divisor, Extent e, Extent *out_quotient_or_null) {
  Extent quotient;
  if (are_numbers(divisor, e)) {
    if (divisor == 0 || (divisor != -1 && e % divisor != 0)) return false;
    quotient = divisor == -1 ? extent_negate(e) : e / divisor;
  } else {
    Polynomial p, by, result;
    polynomial_load(&p, e);
    polynomial_load(&by, divisor);
    if (!polynomial_divide(&p, &by, &result)) return false;
    quotient = extent_of_polynomial(symbols_of(divisor, e), &result);
  }
  if (out_quotient_or_null) *out_quotient_or_null = quotient;
  return true;
}

// The greatest number that divides all its coefficients.
static int64_t content_of(Extent e) {
  if (!extent_varies(e)) return llabs(e);
  int64_t content = 0;
  for (int i = 0; i < formula_of(e)->count; i++)
    content = greatest_divisor(content, formula_of(e)->terms[i].coefficient);
  return content;
}

// Where a divisor that cancels is 0, the result is the limit: what reshaping an empty tensor needs.
Extent extent_div(Extent a, Extent b) {
  if (b == 0 || b == 1) return b ? a : 0;
  if (are_numbers(a, b)) return floor_div(a, b);
  if (!extent_varies(b)) return divide_by_number(a, b);
  const int64_t content = content_of(b);
  Extent quotient;
  if (extent_divides(extent_div(b, content), a, &quotient)) return extent_div(quotient, content);
  const int64_t common = greatest_divisor(content, content_of(a));
  return quotient_atom(extent_div(a, common), extent_div(b, common));
}

Extent extent_ceil_div(Extent a, Extent b) {
  if (are_numbers(a, b)) return b ? ceil_div(a, b) : 0;
  Extent exact;
  return extent_divides(b, a, &exact) ? exact : extent_div(extent_add(a, extent_sub(b, 1)), b);
}

Extent extent_mod(Extent a, Extent b) { return extent_sub(a, extent_mul(extent_div(a, b), b)); }

// Minima and maxima

static int64_t constant_term(const Formula *formula) {
  const Monomial *last = &formula->terms[formula->count - 1];
  return last->degree ? 0 : last->coefficient;
}

// An order that does not depend on addresses, nor on the constant terms. Numbers come last.
static bool comes_first(Extent a, Extent b) {
  if (!extent_varies(a) || !extent_varies(b)) return extent_varies(a);
  return formula_of(extent_sub(a, b))->terms[0].coefficient > 0;
}

// A number has no say.
static bool leads_with_minus(Extent e) {
  return !extent_varies(e) || formula_of(e)->terms[0].coefficient < 0;
}

// A sign moves outside, then the first operand's constant term, and then a common factor:
// max(-n,-2) is -min(n,2), and min(2*n+1,5) is 2*min(n,2)+1.
static Extent choice(AtomKind kind, Extent a, Extent b) {
  if (leads_with_minus(a) && leads_with_minus(b))
    return extent_negate(
        choice(kind == ATOM_MIN ? ATOM_MAX : ATOM_MIN, extent_negate(a), extent_negate(b)));
  if (!comes_first(a, b)) return choice(kind, b, a);
  Symbols *symbols = symbols_of(a, b);
  const int64_t shift = constant_term(formula_of(a));
  a = extent_sub(a, shift);
  b = extent_sub(b, shift);
  const int64_t common = greatest_divisor(content_of(a), content_of(b));
  const Atom atom = {.kind = kind, .left = extent_div(a, common), .right = extent_div(b, common)};
  return extent_mul_add(extent_of_atom(symbols, atom_intern(symbols, atom)), common, shift);
}

Extent extent_min(Extent a, Extent b) {
  return extent_at_most(a, b) ? a : extent_at_most(b, a) ? b : choice(ATOM_MIN, a, b);
}

Extent extent_max(Extent a, Extent b) {
  return extent_at_most(b, a) ? a : extent_at_most(a, b) ? b : choice(ATOM_MAX, a, b);
}

// Giving symbols values

typedef Extent ValueOf(const Symbol *symbol, const void *state);

static Extent rebuild(Extent e, ValueOf *value_of, const void *state);

static Extent rebuild_atom(const Atom *atom, ValueOf *value_of, const void *state) {
  if (atom->symbol) return value_of(atom->symbol, state);
  const Extent left = rebuild(atom->left, value_of, state),
               right = rebuild(atom->right, value_of, state);
  return atom->kind == ATOM_QUOTIENT ? extent_div(left, extent_max(right, 0))
         : atom->kind == ATOM_MIN    ? extent_min(left, right)
                                     : extent_max(left, right);
}

static Extent rebuild(Extent e, ValueOf *value_of, const void *state) {
  if (!extent_varies(e)) return e;
  const Formula *formula = formula_of(e);
  Extent total = 0;
  for (int i = 0; i < formula->count; i++) {
    Extent product = formula->terms[i].coefficient;
    for (int k = 0; k < formula->terms[i].degree; k++)
      product = extent_mul(product, rebuild_atom(formula->terms[i].atoms[k], value_of, state));
    total = extent_add(total, product);
  }
  return total;
}

static Extent value_in_run(const Symbol *symbol, const void *state) {
  const RunSizes *sizes = state;
  return extent_from(symbol->kind == SYMBOL_TRIP ? sizes->trip : sizes->sizes[symbol->index]);
}

int64_t extent_at(Extent e, RunSizes sizes) { return rebuild(e, value_in_run, &sizes); }

typedef struct {
  const Symbol *symbol;
  Extent replacement;
} Substitution;

static Extent value_substituted(const Symbol *symbol, const void *state) {
  const Substitution *substitution = state;
  return symbol == substitution->symbol ? substitution->replacement : symbol->extent;
}

Extent extent_substitute(Extent e, const Symbol *symbol, Extent replacement) {
  if (!extent_mentions(e, symbol->kind)) return e;
  return rebuild(e, value_substituted, &(Substitution){symbol, replacement});
}
