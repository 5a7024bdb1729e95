// A mask read by its diagonals. Query i meets key j on the diagonal j - i. A decoder's mask hides
// all the diagonals beyond one, perhaps also those before another, and between them goes by the key
// alone.
#pragma once

#include "ir/build.h"

// The diagonals after one, and up to another.
typedef struct {
  Extent after, last;
} Diagonals;
enum { BEFORE_ALL_DIAGONALS = -INT32_MAX, PAST_ALL_DIAGONALS = INT32_MAX };

// How a mask is computed from the positions, and from tensors that are the same for every query.
typedef struct {
  const struct MaskTerm *root;
  Extents edges; // the diagonals after which any part of it changes
} MaskFormula;

// Of a mask [..., queries, keys]. False if it depends on the query in any other way.
bool mask_formula(Context *cx, Value *mask, MaskFormula *out);
// What the mask is on all of those diagonals: a number, or [..., 1, keys]. NULL if they may differ.
Value *mask_on_diagonals(Builder *b, const MaskFormula *formula, Diagonals diagonals);
