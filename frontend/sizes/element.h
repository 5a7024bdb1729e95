// Single elements of the small tensors in which a model works out its sizes, followed back through
// the nodes that made them. This is how the importer reads what the builder could not fold: a
// detour through floats, or arithmetic on a number that depends on the data.
#pragma once

#include "frontend/importer.h"

typedef struct {
  Value *value;  // of a fixed shape
  int64_t index; // in row-major order
} Element;

// One question about elements. It may take only so many steps, after which the answer is "unknown".
typedef struct {
  Call *call; // whose region decides which measured sizes are known
  int steps_left;
} Inquiry;

static inline Inquiry inquiry_new(Call *call) { return (Inquiry){call, 2000}; }

// element.c

// The same number, as far back as it was only moved or widened.
Element element_source(Element element);
// For a source: its operation with the operands' sources, or OP_NONE.
ScalarOp element_operation(Element element, Element out_operands[3]);
bool elements_same(Inquiry *inquiry, Element a, Element b); // by construction
Value *build_element(Builder *b, Element element);          // an int64 scalar

// formula.c

int64_t whole_limit(DType type); // a float type holds every integer up to this
// What an integer or a bool is in every run. A float counts as its cast to an integer.
bool element_formula(Inquiry *inquiry, Element element, Extent *out);
// The same for a - b, from which the data may cancel.
bool element_difference(Inquiry *inquiry, Element a, Element b, Extent *out);

// bounds.c

// What the graph promises of a number, short of overflow and NaN. Those may break the promise, so
// whoever relies on it has the run test it.
typedef struct {
  double least, largest; // either may be infinite
  Extent ceiling;        // a bound that follows the sizes, or NO_CEILING
} Bounds;

Bounds element_bounds(Inquiry *inquiry, Element element);

// measure.c

// The size that it was measured as, if that is known where the call builds.
bool element_measured(Inquiry *inquiry, Element element, Extent *out);
// Whether it is a size without being measured: as a formula, or pinned to the sample.
bool element_settled(Call *call, Element element, Extent *out);
bool element_is_pinned(Call *call, Element element); // so that known_value should give it
bool element_is_formula(Call *call, Element element, Extent *out); // as an inquiry of its own
Extent element_extent(Call *call, Element element, int64_t least,
                      Extent ceiling);                 // as input_extent
const char *element_name(Call *call, Element element); // for --bound
// As measured_extent, under the name that --bound knows it by.
Extent count_extent(Call *call, Value *count, const char *name, int64_t least, Extent ceiling);
// A `sizes` node in place of integers that all have formulas, or else `x`.
Value *folded_to_sizes(Call *call, Value *x);
