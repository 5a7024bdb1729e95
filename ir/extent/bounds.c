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
// An atom has several bounds, so this is a search. No bound can pass the formula's value at a
// corner of the ranges (corners.c), which ends most branches at once.
#include "ir/extent/formula.h"

enum { ELIMINATIONS = 600 }; // for one bound; when they are spent, it stays loose
#define NO_BOUND (-INT64_MAX)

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
    if (range.least == NO_BOUND || total == NO_BOUND) return NO_BOUND;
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
} Line;

// Which bounds are worth looking for. Whatever is returned is a true bound all the same.
typedef struct {
  int64_t known;  // one that is no higher is of no use
  int64_t enough; // one that is higher is of no more use
  int *budget;
} Search;

static void search_note(Search *search, int64_t *best, int64_t found) {
  *best = max_i64(*best, found);
  search->known = max_i64(search->known, found);
}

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

static int64_t least_of(const Polynomial *p, Search search);

static bool has_sign(const Polynomial *p, int sign, int *budget) {
  Polynomial signed_p;
  polynomial_clear(&signed_p);
  polynomial_add_scaled(&signed_p, p, sign);
  return least_of(&signed_p, (Search){-1, 0, budget}) >= 0;
}

// The least of p / denominator, which is known to be a bound on something whole.
static int64_t least_of_fraction(const Polynomial *p, int64_t denominator, Search search) {
  search.known = saturating_mul(search.known, denominator);
  search.enough = saturating_add(saturating_mul(search.enough, denominator), 1 - denominator);
  const int64_t least = least_of(p, search);
  return least == NO_BOUND ? least : ceil_div(least, denominator);
}

// The least of the line with (numerator + addend) / denominator, unrounded, in the atom's place.
static int64_t least_at(const Line *line, Extent numerator, int64_t addend, int64_t denominator,
                        Search search) {
  if (search.known >= search.enough) return NO_BOUND;
  Polynomial rise, scaled;
  polynomial_load(&rise, numerator);
  polynomial_add_number(&rise, addend);
  polynomial_add_number(&rise, saturating_mul(-denominator, line->atom->bounds.least));
  polynomial_clear(&scaled);
  polynomial_add_scaled(&scaled, &line->base, denominator);
  polynomial_add_product(&scaled, &line->slope, &rise);
  return least_of_fraction(&scaled, denominator, search);
}

// For the upper end of a quotient q = n/d whose divisor varies, where all that is known is that
// q*d <= n. So the slope is written as multiple*d + rest, with a multiple that is not positive, and
// q*slope is at least multiple*n + q*rest. The multiple is the exact one if there is one, and else
// the fraction that leaves no rest where both are largest.
static int64_t least_at_ratio(const Line *line, Search search) {
  const Atom *atom = line->atom;
  if (extent_least(atom->right) < 1 || search.known >= search.enough) return NO_BOUND;
  Polynomial numerator, divisor, multiple, rest, total;
  polynomial_load(&numerator, atom->left);
  polynomial_load(&divisor, atom->right);
  int64_t scale = 1;
  if (!polynomial_divide(&line->slope, &divisor, &multiple)) {
    scale = extent_largest(atom->right);
    polynomial_clear(&multiple);
    polynomial_add_number(&multiple, min_i64(polynomial_least_corner(&line->slope), 0));
  }
  polynomial_clear(&total);
  polynomial_add_product(&total, &multiple, &divisor);
  polynomial_clear(&rest);
  polynomial_add_scaled(&rest, &line->slope, scale);
  polynomial_add_scaled(&rest, &total, -1);
  const int64_t least_rest = least_of(&rest, (Search){NO_BOUND, 0, search.budget});
  if (least_rest == NO_BOUND || (rest.count && atom->bounds.least < 0)) return NO_BOUND;

  polynomial_clear(&total);
  polynomial_add_scaled(&total, &line->base, scale);
  polynomial_add_scaled(&total, &line->slope, saturating_mul(-scale, atom->bounds.least));
  polynomial_add_product(&total, &multiple, &numerator);
  polynomial_add_number(&total, saturating_mul(min_i64(least_rest, 0), atom->bounds.largest));
  return least_of_fraction(&total, scale, search);
}

// The least of the line with the atom as low, or as high, as it can be. Each bound that the atom
// has is safe, so the best result stands.
static int64_t least_at_end(const Line *line, bool upper, Search search) {
  const Atom *atom = line->atom;
  int64_t best = NO_BOUND;
  search_note(&search, &best,
              least_at(line, 0, upper ? atom->bounds.largest : atom->bounds.least, 1, search));
  if (atom->kind == ATOM_SYMBOL) {
    if (upper && extent_varies(atom->symbol->ceiling))
      search_note(&search, &best, least_at(line, atom->symbol->ceiling, 0, 1, search));
  } else if (atom->kind == ATOM_QUOTIENT && extent_varies(atom->right)) {
    if (upper) search_note(&search, &best, least_at_ratio(line, search));
  } else if (atom->kind == ATOM_QUOTIENT) {
    search_note(&search, &best,
                least_at(line, atom->left, upper ? 0 : 1 - atom->right, atom->right, search));
  } else if (upper == (atom->kind == ATOM_MIN)) { // a minimum is below both of its operands,
    search_note(&search, &best, least_at(line, atom->left, 0, 1, search));
    search_note(&search, &best, least_at(line, atom->right, 0, 1, search));
  } else { // but is only known to be above one of them
    const int64_t left = least_at(line, atom->left, 0, 1, search);
    search.enough = min_i64(search.enough, left);
    search_note(&search, &best, min_i64(left, least_at(line, atom->right, 0, 1, search)));
  }
  return best;
}

// Its values lie apart by a multiple of whatever divides all the atoms' coefficients.
static int64_t round_up_to_a_value(const Polynomial *p, int64_t bound) {
  int64_t step = 0;
  for (int i = 0; i < p->count; i++)
    if (p->terms[i].degree) step = greatest_divisor(step, p->terms[i].coefficient);
  if (bound == NO_BOUND || step <= 1 || step > INT64_MAX / 2) return bound;
  const int64_t short_by = (polynomial_constant(p) % step - bound % step) % step;
  return saturating_add(bound, short_by < 0 ? short_by + step : short_by);
}

static int64_t least_of(const Polynomial *p, Search search) {
  if (p->overflowed) return NO_BOUND;
  const int64_t loose = least_by_intervals(p);
  if (loose >= search.enough || moves_one_way(p, 1) || moves_one_way(p, -1)) return loose;
  search.known = max_i64(search.known, loose);
  search.enough = min_i64(search.enough, polynomial_least_corner(p));
  if (search.known >= search.enough || --*search.budget < 0) return loose;

  Line line;
  line.atom = p->terms[0].atoms[0];
  line_split(&line, p);
  const bool rises = has_sign(&line.slope, 1, search.budget);
  int64_t least = least_at_end(&line, !rises, search);
  if (!rises && !has_sign(&line.slope, -1, search.budget)) {
    search.enough = min_i64(search.enough, least);
    least = min_i64(least, least_at_end(&line, false, search));
  }
  return max_i64(loose, round_up_to_a_value(p, least));
}

Interval polynomial_bounds(const Polynomial *p) {
  Polynomial negated;
  polynomial_clear(&negated);
  polynomial_add_scaled(&negated, p, -1);
  return (Interval){least_of(p, (Search){NO_BOUND, INT64_MAX, &(int){ELIMINATIONS}}),
                    -least_of(&negated, (Search){NO_BOUND, INT64_MAX, &(int){ELIMINATIONS}})};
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
