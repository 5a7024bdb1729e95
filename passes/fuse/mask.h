// One of an attention's masks, and what its elements show if they are known. A prefix of a constant
// is read at the largest sizes, and what is found holds at every size.
#pragma once

#include "ir/build.h"

// A score this far below the others has a softmax weight of exactly zero.
#define HIDING (-1e4)
// Added to any score in float32, this leaves nothing of the score.
#define ABSORBING (-1e30)

// A Where's condition and what it puts in place of a score, or else a term to add.
typedef struct {
  Value *condition;
  bool hides_when_true;
  double fill;
  Value *term;
} Mask;
typedef VECTOR(Mask) Masks;

// A Where between zero and another number, as the mask that fills with that number.
bool mask_as_choice(const Value *term, Mask *out);
// Recognises Where(condition, 0, -inf), which a bool mask says in a quarter of the bytes.
Mask mask_of_term(Value *term);
// `x` without the repetitions that broadcasts among its elementwise makers gave it. Those makers
// then work on the smaller tensors, for all their readers.
Value *mask_without_repeats(Graph *graph, Value *x);
// The conditions that a key must all meet to be seen, as masks that hide what this one does between
// them. Any that hides nothing is left out.
Masks mask_conjuncts(Graph *graph, const Mask *mask);

// Whether it adds nothing up to the diagonal of [queries, keys], and at most `hidden` beyond.
bool mask_is_causal(const Mask *mask, Extent queries, Extent keys, double hidden);
// Whether a Where surely leaves every query some key.
bool mask_spares_every_row(const Mask *mask);
