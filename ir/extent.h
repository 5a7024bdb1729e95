// Sizes that may vary from run to run.
//
// An Extent is a plain number, or else stands for a formula over symbols: `batch*length`,
// `(height+1)/2`, `min(boxes,100)`. Formulas are kept in a normal form and stored once, so `==`
// says that two extents are the same in every run, and an Extent is copied and hashed like any
// number. One that varies looks like a huge positive number, so `> 1` reads "may be more than 1".
//
// No other operator means anything on an Extent, nor does a cast: `./dev lint` finds them. Use the
// functions here, which cost next to nothing on numbers.
#pragma once

#include "base/context.h"

typedef int64_t Extent;
typedef VECTOR(Extent) Extents;

// The top bits of an extent that varies. The others are its formula's address.
enum { EXTENT_TAG = 0x7a5c, EXTENT_TAG_SHIFT = 48 };

static inline bool extent_varies(Extent e) { return e >> EXTENT_TAG_SHIFT == EXTENT_TAG; }
// For a number from outside. The few that look like formulas are as good as infinite anyway.
static inline Extent extent_from(int64_t number) {
  return extent_varies(number) ? INT64_MAX : number;
}

// Symbols

typedef enum {
  SYMBOL_DIMENSION, // the caller's inputs give it, so it is known before a run starts
  SYMBOL_MEASURED,  // it depends on the data, and is known from its `measure` node on
  SYMBOL_TRIP,      // the trip of the outermost loop around the node that uses it, from 0
} SymbolKind;

typedef struct {
  SymbolKind kind;
  int index;         // among a run's sizes; -1 for a trip
  const char *name;  // the user's
  const char *label; // the same as a unique identifier, which is how formulas spell it
  int64_t least, largest;
  Extent ceiling;  // it is never more than this in the same run
  Extent extent;   // the symbol itself
  bool is_bounded; // `largest` is what --bound gave, and not the graph
} Symbol;
typedef VECTOR(const Symbol *) SymbolList;

// The symbols of one model, and every formula over them. Rewinding the pool leaves it whole.
typedef struct Symbols Symbols;

Symbols *symbols_new(Context *cx);
const Symbol *symbols_add(Symbols *symbols, SymbolKind kind, const char *name, int64_t least,
                          Extent ceiling);
void symbol_set_bounded(const Symbol *symbol, bool is_bounded);
void symbols_truncate(Symbols *symbols, int count); // forgets the rest, which nothing may mention
SymbolList symbols_list(const Symbols *symbols_or_null); // by index, so without the trips
Extent symbols_trip(Symbols *symbols, Extent trips);     // from 0 to trips - 1
Extent extent_trip(Extent trips);                        // the same, where `trips` varies

// What is known of an extent

int64_t extent_varying_number(Extent e); // fails
// The number of an extent that cannot vary. One that does is refused, never guessed at.
static inline int64_t extent_number(Extent e) {
  return extent_varies(e) ? extent_varying_number(e) : e;
}
// Bounds over all runs. They are exact for the formulas of most models, and always safe.
int64_t extent_least(Extent e);
int64_t extent_largest(Extent e);
int64_t extent_magnitude(Extent e); // the largest absolute value

// Whether it holds in every run. False may also mean that it could not be proved.
bool extent_at_most(Extent a, Extent b);
bool extent_below(Extent a, Extent b);
bool extent_same(Extent a, Extent b); // as ==, but sees through more ways to spell one size
bool extent_divides(Extent divisor, Extent e, Extent *out_quotient_or_null);
static inline bool extent_differs(Extent a, Extent b) {
  return extent_below(a, b) || extent_below(b, a);
}

const Symbol *extent_symbol(Extent e); // NULL unless it is just a symbol
bool extent_mentions(Extent e, SymbolKind kind);
void extent_collect_symbols(Context *cx, Extent e, SymbolList *out); // skips those it has

// Arithmetic. Numbers saturate, so that whoever checks a size sees that it is too large.

int64_t greatest_divisor(int64_t a, int64_t b); // in common; that of 0 and b is |b|
Extent extent_add(Extent a, Extent b);
Extent extent_sub(Extent a, Extent b);
Extent extent_mul(Extent a, Extent b);
Extent extent_div(Extent a, Extent b); // rounded down; `b` is not negative, and 0 gives 0
Extent extent_ceil_div(Extent a, Extent b);
Extent extent_mod(Extent a, Extent b);
Extent extent_min(Extent a, Extent b);
Extent extent_max(Extent a, Extent b);
static inline Extent extent_negate(Extent e) { return extent_sub(0, e); }
static inline Extent extent_mul_add(Extent a, Extent b, Extent c) {
  return extent_add(extent_mul(a, b), c);
}
static inline Extent extent_clamp(Extent e, Extent low, Extent high) {
  return extent_min(extent_max(e, low), high);
}
static inline Extent extent_round_up(Extent e, int64_t unit) {
  return extent_mul(extent_ceil_div(e, unit), unit);
}

// Giving symbols values

// The symbols' values at one point of one run.
typedef struct {
  const int64_t *sizes; // by Symbol.index
  int64_t trip;
} RunSizes;

int64_t extent_at(Extent e, RunSizes sizes);
Extent extent_substitute(Extent e, const Symbol *symbol, Extent replacement);

// Text

const char *extent_text(Context *cx, Extent e); // "2*((height+1)/2)", fit for any file or terminal

// How a language writes formulas. Each function takes two arguments.
typedef struct {
  const char *(*symbol)(Context *cx, const Symbol *symbol, void *state);
  void *state;
  const char *floor_div, *min, *max; // `/` is used where it is sure to round down
  const char *space;                 // around operators
  // What to write for a call of one of those functions, such as a name for it. May be NULL.
  const char *(*abbreviate)(Context *cx, const char *call, void *state);
} Notation;

// `as_factor` adds the parentheses that an operand of `*` needs.
const char *extent_spell(Context *cx, Extent e, const Notation *notation, bool as_factor);
