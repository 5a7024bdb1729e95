#include "frontend/sizes/ratio.h"

static bool can_multiply(Extent a, Extent b) {
  return (double)extent_magnitude(a) * (double)extent_magnitude(b) < 0x1p61;
}

// Cancels the bottom whole, or else the small primes in it.
static Ratio reduced(Ratio a) {
  static const int primes[] = {2, 3, 5};
  Ratio less;
  if (extent_divides(a.bottom, a.top, &less.top)) return ratio_of(less.top);
  for (int i = 0; i < COUNT_OF(primes); i++)
    while (extent_divides(primes[i], a.top, &less.top) &&
           extent_divides(primes[i], a.bottom, &less.bottom))
      a = less;
  return a;
}

Ratio ratio_negate(Ratio a) { return (Ratio){extent_negate(a.top), a.bottom}; }
Extent ratio_floor(Ratio a) { return extent_div(a.top, a.bottom); }
Extent ratio_ceil(Ratio a) { return extent_ceil_div(a.top, a.bottom); }

bool ratios_align(Ratio *a, Ratio *b) {
  if (!can_multiply(a->top, b->bottom) || !can_multiply(b->top, a->bottom) ||
      !can_multiply(a->bottom, b->bottom))
    return false;
  if (a->bottom == b->bottom) return true;
  a->top = extent_mul(a->top, b->bottom);
  b->top = extent_mul(b->top, a->bottom);
  a->bottom = b->bottom = extent_mul(a->bottom, b->bottom);
  return true;
}

bool ratio_add(Ratio a, Ratio b, Ratio *out) {
  if (!ratios_align(&a, &b)) return false;
  *out = reduced((Ratio){extent_add(a.top, b.top), a.bottom});
  return true;
}

bool ratio_mul(Ratio a, Ratio b, Ratio *out) {
  if (!can_multiply(a.top, b.top) || !can_multiply(a.bottom, b.bottom)) return false;
  *out = reduced((Ratio){extent_mul(a.top, b.top), extent_mul(a.bottom, b.bottom)});
  return true;
}

bool ratio_div(Ratio a, Ratio b, Ratio *out) {
  if (extent_below(b.top, 0)) return ratio_div(ratio_negate(a), ratio_negate(b), out);
  return extent_below(0, b.top) && ratio_mul(a, (Ratio){b.bottom, b.top}, out);
}
