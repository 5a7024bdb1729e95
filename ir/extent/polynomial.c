// Sums and products of polynomials, in scratch space and without storing them.
#include "ir/extent/formula.h"

#include <string.h>

int64_t saturating_add(int64_t a, int64_t b) {
  int64_t sum;
  if (__builtin_add_overflow(a, b, &sum)) return a < 0 ? -INT64_MAX : INT64_MAX;
  return max_i64(sum, -INT64_MAX);
}

int64_t saturating_mul(int64_t a, int64_t b) {
  int64_t product;
  if (__builtin_mul_overflow(a, b, &product)) return (a < 0) != (b < 0) ? -INT64_MAX : INT64_MAX;
  return max_i64(product, -INT64_MAX);
}

// Saturation is the one way to these.
static bool is_saturated(int64_t number) { return number == INT64_MAX || number <= -INT64_MAX; }

void polynomial_clear(Polynomial *p) {
  p->count = 0;
  p->overflowed = false;
}

void polynomial_load(Polynomial *p, Extent e) {
  polynomial_clear(p);
  if (!extent_varies(e)) {
    polynomial_add_number(p, e);
    return;
  }
  p->count = formula_of(e)->count;
  memcpy(p->terms, formula_of(e)->terms, (size_t)p->count * sizeof *p->terms);
}

// Negative if `a` comes first.
static int compare_monomials(const Monomial *a, const Monomial *b) {
  for (int i = 0; i < a->degree && i < b->degree; i++)
    if (a->atoms[i] != b->atoms[i]) return b->atoms[i]->id - a->atoms[i]->id;
  return b->degree - a->degree;
}

void polynomial_add_monomial(Polynomial *p, const Monomial *term) {
  if (term->coefficient == 0) return;
  p->overflowed |= is_saturated(term->coefficient);
  int at = 0;
  while (at < p->count && compare_monomials(&p->terms[at], term) < 0) at++;
  Monomial *place = &p->terms[at];
  if (at < p->count && compare_monomials(place, term) == 0) {
    place->coefficient = saturating_add(place->coefficient, term->coefficient);
    p->overflowed |= is_saturated(place->coefficient);
    if (place->coefficient == 0)
      memmove(place, place + 1, (size_t)(--p->count - at) * sizeof *place);
  } else if (p->count == MAX_MONOMIALS) {
    p->overflowed = true;
  } else {
    memmove(place + 1, place, (size_t)(p->count++ - at) * sizeof *place);
    *place = *term;
  }
}

void polynomial_add_number(Polynomial *p, int64_t number) {
  polynomial_add_monomial(p, &(Monomial){number});
}

static void add_product_of_monomials(Polynomial *p, const Monomial *a, const Monomial *b) {
  if (a->degree + b->degree > MAX_DEGREE) {
    p->overflowed = true;
    return;
  }
  Monomial product = {saturating_mul(a->coefficient, b->coefficient)};
  for (int i = 0, k = 0; i < a->degree || k < b->degree;) {
    const bool from_a = k == b->degree || (i < a->degree && a->atoms[i]->id > b->atoms[k]->id);
    product.atoms[product.degree++] = from_a ? a->atoms[i++] : b->atoms[k++];
  }
  polynomial_add_monomial(p, &product);
}

static void add_multiple(Polynomial *p, const Polynomial *q, const Monomial *factor) {
  p->overflowed |= q->overflowed;
  for (int i = 0; i < q->count; i++) add_product_of_monomials(p, &q->terms[i], factor);
}

void polynomial_add_scaled(Polynomial *p, const Polynomial *q, int64_t factor) {
  add_multiple(p, q, &(Monomial){factor});
}

void polynomial_add_product(Polynomial *p, const Polynomial *a, const Polynomial *b) {
  p->overflowed |= b->overflowed;
  for (int i = 0; i < b->count; i++) add_multiple(p, a, &b->terms[i]);
}

int64_t polynomial_constant(const Polynomial *p) {
  return p->count && p->terms[p->count - 1].degree == 0 ? p->terms[p->count - 1].coefficient : 0;
}

static bool divide_monomial(const Monomial *term, const Monomial *divisor, Monomial *out) {
  *out = (Monomial){term->coefficient / divisor->coefficient};
  int cancelled = 0;
  for (int i = 0; i < term->degree; i++) {
    if (cancelled < divisor->degree && term->atoms[i] == divisor->atoms[cancelled])
      cancelled++;
    else
      out->atoms[out->degree++] = term->atoms[i];
  }
  return cancelled == divisor->degree && term->coefficient % divisor->coefficient == 0;
}

// Long division.
bool polynomial_divide(const Polynomial *p, const Polynomial *divisor, Polynomial *out) {
  Polynomial rest = *p;
  polynomial_clear(out);
  while (rest.count && !rest.overflowed && !out->overflowed) {
    Monomial digit;
    if (!divisor->count || !divide_monomial(&rest.terms[0], &divisor->terms[0], &digit))
      return false;
    polynomial_add_monomial(out, &digit);
    digit.coefficient = -digit.coefficient;
    add_multiple(&rest, divisor, &digit);
  }
  return !rest.overflowed && !out->overflowed;
}
