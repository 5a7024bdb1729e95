// Bounds a formula atom by atom, with each size that a run finds out at the end of its range that
// makes the whole largest.
#include "ir/extent/ceiling.h"

#include "ir/extent/formula.h"

static Extent bound(Extent e, bool upper);

static Extent atom_bound(const Atom *atom, bool upper) {
  const Symbol *symbol = atom->symbol;
  if (symbol && symbol->kind == SYMBOL_DIMENSION) return symbol->extent;
  if (symbol) return upper ? bound(symbol->ceiling, true) : symbol->least;
  const Extent left = bound(atom->left, upper);
  if (atom->kind == ATOM_MIN) return extent_min(left, bound(atom->right, upper));
  if (atom->kind == ATOM_MAX) return extent_max(left, bound(atom->right, upper));
  if (bound(atom->right, upper) == atom->right) return extent_div(left, atom->right);
  return upper ? atom->bounds.largest : atom->bounds.least;
}

static Extent bound(Extent e, bool upper) {
  if (!extent_mentions(e, SYMBOL_MEASURED) && !extent_mentions(e, SYMBOL_TRIP)) return e;
  const Extent plain = upper ? extent_largest(e) : extent_least(e);
  const Formula *formula = formula_of(e);
  Extent sum = 0;
  for (const Monomial *term = formula->terms; term < formula->terms + formula->count; term++) {
    Extent product = term->coefficient;
    for (int k = 0; k < term->degree; k++) {
      const Atom *atom = term->atoms[k];
      if (term->degree > 1 && atom->bounds.least < 0) return plain;
      const Extent factor = atom_bound(atom, upper == (term->coefficient > 0));
      product = extent_mul(product, extent_max(factor, atom->bounds.least));
    }
    sum = extent_add(sum, product);
  }
  return upper ? extent_min(sum, plain) : extent_max(sum, plain);
}

Extent extent_ceiling(Extent e) { return bound(e, true); }
