// The least and largest values of a formula.
//
// Multiplying out the atoms' own bounds is exact for a formula that only rises. It is far too loose
// where terms cancel, as in `height - 2*(height/2)`, and every proof that one size is within
// another is of that kind. So the newest atom is eliminated instead. The formula is written as
//
//     base + (atom - atom's least) * slope,
//
// and is therefore least at one end of the atom's range: the lower if the slope is never negative.
// Putting a bound in the atom's place, a number or an older formula, leaves a simpler problem.
#include "ir/extent/formula.h"

enum { ELIMINATIONS = 600 }; // for one bound; when they are spent, it stays loose

static Interval interval_mul(Interval a, Interval b) {
  const int64_t corners[] = {saturating_mul(a.least, b.least), saturating_mul(a.least, b.largest),
                             saturating_mul(a.largest, b.least),
                             saturating_mul(a.largest, b.largest)};
  return (Interval){min_i64(min_i64(corners[0], corners[1]), min_i64(corners[2], corners[3])),
                    max_i64(max_i64(corners[0], corners[1]), max_i64(corners[2], corners[3]))};
}

static int64_t least_by_intervals(const Polynomial *p) {
  int64_t total = 0;
  for (int i = 0; i < p->count; i++) {
    const Monomial *term = &p->terms[i];
    Interval range = {term->coefficient, term->coefficient};
    for (int k = 0; k < term->degree; k++) range = interval_mul(range, term->atoms[k]->bounds);
    total = saturating_add(total, range.least);
    if (range.least == -INT64_MAX || total == -INT64_MAX) return -INT64_MAX;
  }
  return total;
}

// Whether every term moves the way of `sign` as the symbols grow.
static bool moves_one_way(const Polynomial *p, int sign) {
  for (int i = 0; i < p->count; i++)
    for (int k = 0; k < p->terms[i].degree; k++)
      if (!p->terms[i].atoms[k]->rises || (p->terms[i].coefficient < 0) != (sign < 0)) return false;
  return true;
}

typedef struct {
  const Atom *atom;
  Polynomial base, slope;
  int *budget;
} Line;

// Synthetic division by (atom - atom's least).
static void line_split(Line *line, const Polynomial *p) {
  polynomial_clear(&line->base);
  polynomial_clear(&line->slope);
  for (int i = 0; i < p->count; i++) {
    Monomial term = p->terms[i];
    while (term.degree && term.atoms[0] == line->atom) {
      term.degree--;
      for (int k = 0; k < term.degree; k++) term.atoms[k] = term.atoms[k + 1];
      polynomial_add_monomial(&line->slope, &term);
      term.coefficient = saturating_mul(term.coefficient, line->atom->bounds.least);
    }
    polynomial_add_monomial(&line->base, &term);
  }
}

static int64_t least_of(const Polynomial *p, int *budget);

static int64_t largest_of(const Polynomial *p, int *budget) {
  Polynomial negated;
  polynomial_clear(&negated);
  polynomial_add_scaled(&negated, p, -1);
  return -least_of(&negated, budget);
}

// The least of the line with (numerator + addend) / denominator, unrounded, in the atom's place.
static int64_t least_at(const Line *line, Extent numerator, int64_t addend, int64_t denominator) {
  Polynomial rise, scaled;
  polynomial_load(&rise, numerator);
  polynomial_add_number(&rise, addend);
  polynomial_add_number(&rise, saturating_mul(-denominator, line->atom->bounds.least));
  polynomial_clear(&scaled);
  polynomial_add_scaled(&scaled, &line->base, denominator);
  polynomial_add_product(&scaled, &line->slope, &rise);
  const int64_t least = least_of(&scaled, line->budget);
  return least == -INT64_MAX ? least : ceil_div(least, denominator);
}

// The same with n/d, unrounded, in the place of a quotient whose divisor varies. That is a
// polynomial only where the slope is a multiple of d.
static int64_t least_at_ratio(const Line *line) {
  const Atom *atom = line->atom;
  Polynomial numerator, divisor, multiple;
  polynomial_load(&numerator, atom->left);
  polynomial_load(&divisor, atom->right);
  if (extent_least(atom->right) < 1 || !polynomial_divide(&line->slope, &divisor, &multiple))
    return -INT64_MAX;
  Polynomial at_ratio = line->base;
  polynomial_add_scaled(&at_ratio, &line->slope, -atom->bounds.least);
  polynomial_add_product(&at_ratio, &multiple, &numerator);
  return least_of(&at_ratio, line->budget);
}

// The same with the atom as low, or as high, as it can be. Each bound that it has is safe, so the
// best result stands.
static int64_t least_at_end(const Line *line, bool upper) {
  const Atom *atom = line->atom;
  int64_t related = -INT64_MAX;
  if (atom->kind == ATOM_SYMBOL) {
    if (upper && extent_varies(atom->symbol->ceiling))
      related = least_at(line, atom->symbol->ceiling, 0, 1);
  } else if (atom->kind == ATOM_QUOTIENT) {
    if (!extent_varies(atom->right))
      related = least_at(line, atom->left, upper ? 0 : 1 - atom->right, atom->right);
    else if (upper)
      related = least_at_ratio(line);
  } else {
    // A minimum is below both of its operands, but is only known to be above one of them.
    const int64_t left = least_at(line, atom->left, 0, 1),
                  right = least_at(line, atom->right, 0, 1);
    related = upper == (atom->kind == ATOM_MIN) ? max_i64(left, right) : min_i64(left, right);
  }
  return max_i64(related, least_at(line, 0, upper ? atom->bounds.largest : atom->bounds.least, 1));
}

static int64_t least_of(const Polynomial *p, int *budget) {
  if (p->overflowed) return -INT64_MAX;
  const int64_t loose = least_by_intervals(p);
  if (moves_one_way(p, 1) || moves_one_way(p, -1) || --*budget < 0) return loose;
  Line line;
  line.atom = p->terms[0].atoms[0];
  line.budget = budget;
  line_split(&line, p);
  int64_t least;
  if (least_of(&line.slope, budget) >= 0) {
    least = least_at_end(&line, false);
  } else {
    least = least_at_end(&line, true);
    if (largest_of(&line.slope, budget) > 0) least = min_i64(least, least_at_end(&line, false));
  }
  return max_i64(loose, least);
}

Interval polynomial_bounds(const Polynomial *p) {
  return (Interval){least_of(p, &(int){ELIMINATIONS}), largest_of(p, &(int){ELIMINATIONS})};
}

static bool extent_rises(Extent e) {
  Polynomial p;
  polynomial_load(&p, e);
  return moves_one_way(&p, 1);
}

static Interval quotient_bounds(Interval n, Interval d) {
  const int64_t small = max_i64(d.least, 1), large = max_i64(d.largest, 1);
  Interval bounds = {floor_div(n.least, n.least < 0 ? small : large),
                     floor_div(n.largest, n.largest < 0 ? large : small)};
  if (d.least <= 0) bounds = (Interval){min_i64(bounds.least, 0), max_i64(bounds.largest, 0)};
  return bounds;
}

void atom_find_bounds(Atom *atom) {
  const Interval a = {extent_least(atom->left), extent_largest(atom->left)},
                 b = {extent_least(atom->right), extent_largest(atom->right)};
  switch (atom->kind) {
  case ATOM_SYMBOL: atom->bounds = (Interval){atom->symbol->least, atom->symbol->largest}; break;
  case ATOM_QUOTIENT: atom->bounds = quotient_bounds(a, b); break;
  case ATOM_MIN:
    atom->bounds = (Interval){min_i64(a.least, b.least), min_i64(a.largest, b.largest)};
    break;
  case ATOM_MAX:
    atom->bounds = (Interval){max_i64(a.least, b.least), max_i64(a.largest, b.largest)};
    break;
  }
  const bool falls = atom->kind == ATOM_QUOTIENT && extent_varies(atom->right);
  atom->rises =
      atom->bounds.least >= 0 && !falls && extent_rises(atom->left) && extent_rises(atom->right);
}
