// The values of formulas in a few extreme runs. Most bounds are met in one of them, which tells the
// search for a bound when to stop. They steer it and prove nothing, so they need not be exact.
#include "ir/extent/formula.h"

#include <math.h>

// A corner's low bits put each of so many groups of dimensions at one end of its range. The next
// does so for all the other symbols.
enum { GROUPS = 3 };

static void find_corners(const Polynomial *p, double *out) {
  for (int corner = 0; corner < CORNERS; corner++) out[corner] = 0;
  for (const Monomial *term = p->terms; term < p->terms + p->count; term++)
    for (int corner = 0; corner < CORNERS; corner++) {
      double product = (double)term->coefficient;
      for (int k = 0; k < term->degree; k++) product *= term->atoms[k]->corners[corner];
      out[corner] += product;
    }
}

static void find_extent_corners(Extent e, double *out) {
  Polynomial p;
  polynomial_load(&p, e);
  find_corners(&p, out);
}

static double symbol_at(const Symbol *symbol, int corner, double ceiling) {
  if (isnan(ceiling) || ceiling < (double)symbol->least) return NAN;
  const int bit = symbol->kind == SYMBOL_DIMENSION ? symbol->index % GROUPS : GROUPS;
  return corner >> bit & 1 ? ceiling : (double)symbol->least;
}

static double operation_at(AtomKind kind, double left, double right) {
  if (isnan(left) || isnan(right)) return NAN;
  if (kind == ATOM_QUOTIENT) return right > 0 ? floor(left / right) : 0;
  return (left < right) == (kind == ATOM_MIN) ? left : right;
}

void atom_find_corners(Atom *atom) {
  double left[CORNERS], right[CORNERS];
  find_extent_corners(atom->symbol ? atom->symbol->ceiling : atom->left, left);
  find_extent_corners(atom->right, right);
  for (int corner = 0; corner < CORNERS; corner++)
    atom->corners[corner] = atom->symbol ? symbol_at(atom->symbol, corner, left[corner])
                                         : operation_at(atom->kind, left[corner], right[corner]);
}

int64_t polynomial_least_corner(const Polynomial *p) {
  const double exact = 0x1p52;
  double values[CORNERS], least = exact;
  find_corners(p, values);
  for (int corner = 0; corner < CORNERS; corner++)
    if (values[corner] < least) least = values[corner];
  return fabs(least) < exact ? (int64_t)least : INT64_MAX;
}
