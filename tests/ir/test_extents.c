// Formulas: their normal forms, their bounds, and their values against plain arithmetic.
#include "tests/ir/support.h"

typedef struct {
  Context *cx;
  Symbols *symbols;
  Extent height, width;
} Image;

static Image image_new(int64_t least, int64_t largest) {
  Image image = {context_create()};
  image.symbols = symbols_new(image.cx);
  image.height = symbols_add(image.symbols, SYMBOL_DIMENSION, "height", least, largest)->extent;
  image.width = symbols_add(image.symbols, SYMBOL_DIMENSION, "width", least, largest + 3)->extent;
  return image;
}

// The result of a window of 3 with a stride of 2 and a padding of 1.
static Extent halved(Extent e) { return extent_add(extent_div(extent_sub(e, 1), 2), 1); }

Test(extents, one_size_worked_out_in_two_ways_is_one_formula) {
  const Image image = image_new(4, 100);
  const Extent h = image.height, w = image.width;
  cr_assert_eq(halved(halved(h)), extent_ceil_div(h, 4));
  cr_assert_eq(extent_div(extent_mul(extent_mul(h, w), 384), extent_mul(w, 12)), extent_mul(h, 32));
  cr_assert_eq(extent_min(extent_add(h, 1), extent_add(w, 1)), extent_add(extent_min(w, h), 1));
  cr_assert_eq(extent_min(h, INT64_MAX), h);
  cr_assert_eq(extent_max(extent_mul(h, -2), -20), extent_mul(extent_min(h, 10), -2));
  cr_assert(extent_same(extent_sub(h, extent_div(h, 2)), halved(h)));
  cr_assert_str_eq(extent_text(image.cx, extent_mul(halved(h), extent_sub(w, 2))),
                   "width*((height+1)/2)-2*((height+1)/2)");
  context_destroy(image.cx);
}

Test(extents, bounds_are_exact_where_terms_cancel) {
  const Image image = image_new(4, 100);
  const Extent h = image.height, inner = extent_sub(h, 2);
  cr_assert_eq(extent_least(extent_mod(h, 7)), 0);
  cr_assert_eq(extent_largest(extent_mod(h, 7)), 6);
  cr_assert_eq(extent_least(extent_mul(inner, inner)), 4);
  cr_assert_eq(extent_largest(extent_mul(inner, extent_sub(image.width, 2))), 98 * 101);

  const Extent start = extent_mul(extent_trip(extent_ceil_div(h, 8)), 8);
  const Extent rows = extent_min(8, extent_sub(h, start));
  cr_assert_eq(extent_least(rows), 1);
  cr_assert(extent_at_most(extent_add(start, rows), h));
  cr_assert_eq(extent_largest(extent_add(start, rows)), 100);
  context_destroy(image.cx);
}

Test(extents, a_quotient_and_its_divisor_are_never_largest_together) {
  const Image image = image_new(4, 96);
  const Extent h = image.height, fits = extent_div(24, halved(halved(h)));
  cr_assert_eq(extent_largest(extent_mul(fits, h)), 96);
  cr_assert_eq(extent_largest(extent_mul(fits, halved(h))), 48);

  const Extent trip = extent_trip(extent_add(extent_div(extent_sub(image.width, 1), fits), 1));
  const Extent rows = extent_min(fits, extent_sub(image.width, extent_mul(trip, fits)));
  cr_assert_eq(extent_least(rows), 1);
  cr_assert_eq(extent_largest(extent_mul(extent_add(rows, 2), h)), 3 * 96);
  context_destroy(image.cx);
}

Test(extents, a_measured_size_stays_under_its_ceiling) {
  const Image image = image_new(1, 50);
  const Extent area = extent_mul(image.height, image.width);
  const Extent found = symbols_add(image.symbols, SYMBOL_MEASURED, "a\n*/b", 0, area)->extent;
  cr_assert(extent_at_most(found, area));
  cr_assert_not(extent_at_most(found, image.height));
  cr_assert_str_eq(extent_text(image.cx, extent_min(found, 100)), "min(a_b,100)");
  context_destroy(image.cx);
}

Test(extents, numbers_saturate_and_never_look_like_formulas) {
  cr_assert_eq(extent_mul(INT64_MAX, -2), -INT64_MAX);
  cr_assert_not(extent_varies(extent_mul(EXTENT_TAG, (int64_t)1 << EXTENT_TAG_SHIFT)));
}

enum { SIDE = 12, POINTS = SIDE * (SIDE + 3), FORMULAS = 14 };

typedef struct {
  Extent extent;
  int64_t at[POINTS];
} Sampled;

static Sampled combine(Random *random, const Sampled *a, const Sampled *b) {
  const int op = (int)random_below(random, 7);
  const int64_t number = 1 + random_below(random, 5);
  const bool small = extent_magnitude(a->extent) < 50 && extent_magnitude(b->extent) < 50;
  Extent (*const operations[])(Extent, Extent) = {
      extent_add, extent_sub, extent_min, extent_max, small ? extent_mul : extent_add,
      extent_div, extent_mod};
  const bool by_number = op >= 5 && (extent_least(b->extent) < 1 || random_below(random, 4));
  Sampled result = {operations[op](a->extent, by_number ? number : b->extent)};
  for (int i = 0; i < POINTS; i++)
    result.at[i] = extent_number(operations[op](a->at[i], by_number ? number : b->at[i]));
  return result;
}

Test(extents, random_formulas_agree_with_plain_arithmetic_at_every_size) {
  for (uint64_t seed = 0; seed < 300; seed++) {
    Random random = {seed};
    const int64_t least = random_below(&random, 3);
    const Image image = image_new(least, least + SIDE - 1);
    Sampled made[FORMULAS] = {{image.height}, {image.width}, {random_below(&random, 9)}};
    for (int i = 0; i < POINTS; i++) {
      made[0].at[i] = least + i % SIDE;
      made[1].at[i] = least + i / SIDE;
      made[2].at[i] = extent_number(made[2].extent);
    }
    for (int k = 3; k < FORMULAS; k++) {
      const Sampled *a = &made[random_below(&random, k)], *b = &made[random_below(&random, k)];
      made[k] = combine(&random, a, b);
      const Extent e = made[k].extent;
      for (int i = 0; i < POINTS; i++) {
        const int64_t sizes[] = {made[0].at[i], made[1].at[i]}, value = made[k].at[i];
        if (extent_at(e, (RunSizes){sizes}) != value || value < extent_least(e) ||
            value > extent_largest(e))
          cr_assert_fail("seed %d: %s", (int)seed, extent_text(image.cx, e));
      }
    }
    context_destroy(image.cx);
  }
}
