// A recursive descent that computes as it reads.
#include "frontend/sizes/dim_formula.h"

#include "base/words.h"
#include "frontend/sizes/ratio.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum { MAX_LENGTH = 1000, MAX_DIGITS = 12, MAX_POWER = 4 }; // the length also bounds the depth

#define DIGITS "0123456789"
#define NAME_CHARACTERS DIGITS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_."

typedef struct {
  Context *cx;
  const char *at;
  const Table *names;
  bool has_extents; // or else every name counts as 1
  bool is_malformed, lacks_value;
  int name_count;
} Reader;

static Ratio read_sum(Reader *reader);

static bool accept(Reader *reader, const char *token) {
  reader->at += strspn(reader->at, " ");
  if (!starts_with(reader->at, token)) return false;
  reader->at += strlen(token);
  return true;
}

static Ratio combine(Reader *reader, bool (*operation)(Ratio, Ratio, Ratio *), Ratio a, Ratio b) {
  reader->lacks_value |= !operation(a, b, &a);
  return a;
}

static Ratio floor_quotient(Reader *reader, Ratio a, Ratio b) {
  return ratio_of(ratio_floor(combine(reader, ratio_div, a, b)));
}

static Ratio remainder_of(Reader *reader, Ratio a, Ratio b) {
  const Ratio whole = combine(reader, ratio_mul, floor_quotient(reader, a, b), b);
  return combine(reader, ratio_add, a, ratio_negate(whole));
}

static Ratio apply_to_two(Reader *reader, const char *function, Ratio a, Ratio b) {
  if (!strcasecmp(function, "mod") || !strcmp(function, "PythonMod"))
    return remainder_of(reader, a, b);
  if (!strcmp(function, "FloorDiv")) return floor_quotient(reader, a, b);
  if (!strcmp(function, "IntTrueDiv")) return combine(reader, ratio_div, a, b);
  const bool is_min = !strcasecmp(function, "min");
  reader->is_malformed |= !is_min && strcasecmp(function, "max") != 0;
  reader->lacks_value |= !ratios_align(&a, &b);
  return (Ratio){is_min ? extent_min(a.top, b.top) : extent_max(a.top, b.top), a.bottom};
}

static Ratio read_call(Reader *reader, const char *function) {
  Ratio result = read_sum(reader);
  if (!strcmp(function, "floor") || !strcmp(function, "FloorToInt")) {
    result = ratio_of(ratio_floor(result));
  } else if (!strcmp(function, "ceiling") || !strcmp(function, "ceil") ||
             !strcmp(function, "CeilToInt")) {
    result = ratio_of(ratio_ceil(result));
  } else {
    reader->is_malformed |= !accept(reader, ",");
    do result = apply_to_two(reader, function, result, read_sum(reader));
    while (accept(reader, ","));
  }
  reader->is_malformed |= !accept(reader, ")");
  return result;
}

static Ratio read_operand(Reader *reader) {
  if (accept(reader, "(")) {
    const Ratio inner = read_sum(reader);
    reader->is_malformed |= !accept(reader, ")");
    return inner;
  }
  const int length = (int)strspn(reader->at, NAME_CHARACTERS);
  const char *word = pool_format(reader->cx, "%.*s", length, reader->at);
  reader->at += length;
  if (length > 0 && length <= MAX_DIGITS && !word[strspn(word, DIGITS)])
    return ratio_of(strtoll(word, NULL, 10));
  if (accept(reader, "(")) return read_call(reader, word);
  const Extent *extent = table_get(reader->names, word);
  reader->is_malformed |= !extent;
  reader->name_count++;
  return ratio_of(extent && reader->has_extents ? *extent : 1);
}

static Ratio read_factor(Reader *reader) {
  if (accept(reader, "-")) return ratio_negate(read_factor(reader));
  const Ratio base = read_operand(reader);
  if (!accept(reader, "**")) return base;
  const Ratio exponent = read_operand(reader);
  Ratio power = ratio_of(1);
  for (int k = 0; k <= MAX_POWER && exponent.bottom == 1; k++) {
    if (exponent.top == k) return power;
    power = combine(reader, ratio_mul, power, base);
  }
  reader->is_malformed = true;
  return base;
}

static Ratio read_product(Reader *reader) {
  Ratio product = read_factor(reader);
  for (;;) {
    if (accept(reader, "*"))
      product = combine(reader, ratio_mul, product, read_factor(reader));
    else if (accept(reader, "//"))
      product = floor_quotient(reader, product, read_factor(reader));
    else if (accept(reader, "/"))
      product = combine(reader, ratio_div, product, read_factor(reader));
    else if (accept(reader, "%"))
      product = remainder_of(reader, product, read_factor(reader));
    else
      return product;
  }
}

static Ratio read_sum(Reader *reader) {
  Ratio sum = read_product(reader);
  for (bool subtracts; (subtracts = accept(reader, "-")) || accept(reader, "+");) {
    const Ratio term = read_product(reader);
    sum = combine(reader, ratio_add, sum, subtracts ? ratio_negate(term) : term);
  }
  return sum;
}

bool is_dim_formula(Context *cx, const char *text, const Table *names) {
  if (strlen(text) > MAX_LENGTH || !text[strspn(text, NAME_CHARACTERS)]) return false;
  Reader reader = {cx, text, names};
  read_sum(&reader);
  return !reader.is_malformed && !*reader.at && reader.name_count > 0;
}

bool dim_formula_extent(Context *cx, const char *text, const Table *extents, Extent *out) {
  Reader reader = {cx, text, extents, .has_extents = true};
  const Ratio result = read_sum(&reader);
  return !reader.is_malformed && !reader.lacks_value &&
         extent_divides(result.bottom, result.top, out);
}
