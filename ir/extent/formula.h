// The inside of an Extent. A formula is a polynomial with whole coefficients over atoms, and an
// atom is a symbol or what polynomials cannot say: a quotient, a minimum or a maximum of two
// extents.
#pragma once

#include "ir/extent.h"

enum { MAX_MONOMIALS = 48, MAX_DEGREE = 8, CORNERS = 16 };

typedef enum { ATOM_SYMBOL, ATOM_QUOTIENT, ATOM_MIN, ATOM_MAX } AtomKind;

typedef struct {
  int64_t least, largest;
} Interval;

typedef struct {
  int id; // an atom is newer than all that it is made of
  AtomKind kind;
  const Symbol *symbol;
  Extent left, right;
  Interval bounds;
  unsigned symbol_kinds;   // one bit each
  bool rises;              // it is never negative, and never falls as a symbol grows
  double corners[CORNERS]; // its values in some extreme runs; NaN where there is no such run
} Atom;

typedef struct {
  int64_t coefficient;
  int degree;
  const Atom *atoms[MAX_DEGREE]; // newest first, and repeated for a power
} Monomial;

// Monomials fall in lexicographic order, so the newest atom leads and the constant comes last.
typedef struct {
  int count;
  bool overflowed; // and then the rest means nothing
  Monomial terms[MAX_MONOMIALS];
} Polynomial;

typedef struct {
  Symbols *symbols;
  Interval bounds;
  unsigned symbol_kinds;
  int count;
  Monomial terms[];
} Formula;

// Finds things by a hash of their contents.
typedef struct {
  struct InternedSlot *slots;
  int count, capacity;
} Interned;

struct Symbols {
  Context *cx;
  SymbolList sizes;
  Interned atoms, formulas;
};

static inline const Formula *formula_of(Extent e) {
  const uint64_t address = (uint64_t)e & (((uint64_t)1 << EXTENT_TAG_SHIFT) - 1);
  return (const Formula *)(uintptr_t)address;
}
static inline Symbols *symbols_of(Extent a, Extent b) {
  return formula_of(extent_varies(a) ? a : b)->symbols;
}

// formula.c. An atom is found by its kind and operands, or made; its other members are filled in.
Atom *atom_intern(Symbols *symbols, Atom atom);
Extent extent_of_atom(Symbols *symbols, const Atom *atom);
Extent extent_of_polynomial(Symbols *symbols, const Polynomial *p);

// polynomial.c
void polynomial_clear(Polynomial *p);
void polynomial_load(Polynomial *p, Extent e);
void polynomial_add_monomial(Polynomial *p, const Monomial *term);
void polynomial_add_scaled(Polynomial *p, const Polynomial *q, int64_t factor);
void polynomial_add_product(Polynomial *p, const Polynomial *a, const Polynomial *b);
void polynomial_add_number(Polynomial *p, int64_t number);
int64_t polynomial_constant(const Polynomial *p);
// False unless it leaves no remainder.
bool polynomial_divide(const Polynomial *p, const Polynomial *divisor, Polynomial *out);
int64_t saturating_add(int64_t a, int64_t b);
int64_t saturating_mul(int64_t a, int64_t b);

// corners.c
void atom_find_corners(Atom *atom);
int64_t polynomial_least_corner(const Polynomial *p); // no less than its true least

// bounds.c
Interval polynomial_bounds(const Polynomial *p);
void atom_find_bounds(Atom *atom);
