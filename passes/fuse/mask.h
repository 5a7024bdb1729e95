// One of an attention's masks, and what its elements show if they are known. A prefix of a constant
// is read at the largest sizes, and what is found holds at every size.
#pragma once

#include "ir/graph.h"

// A Where's condition and what it puts in place of a score, or else a term to add.
typedef struct {
  Value *condition;
  bool hides_when_true;
  double fill;
  Value *term;
} Mask;

// Whether it adds nothing up to the diagonal of [queries, keys], and at most `hidden` beyond.
bool mask_is_causal(const Mask *mask, Extent queries, Extent keys, double hidden);
// Whether a Where surely leaves every query some key.
bool mask_spares_every_row(const Mask *mask);
