// Builds seeded networks of one family, and checks their tilings against the evaluator.
#pragma once

#include "tests/plan/model.h"

typedef enum { PINNED, RANGED } Sizing;

typedef struct {
  Shape (*shape_of)(Model *);
  Value *(*layer)(Model *, Value *);
  int most_layers;
  const char
      *remarks[4]; // each must be said of some tiling, so that the family tests what it means to
  int wild_chains; // for each model: chains that are tried whether or not they save anything
  bool narrows_weights;
} Family;

void check_models(const Family *family, Sizing sizing, int count);

// In a ranged model the first size that is asked for varies, and the others may.
Extent size_up_to(Model *m, const char *name, int64_t largest);
Value *table(Model *m, Shape shape); // a constant, or where the shape varies the start of one
Value *roll(Builder *b, Value *x, int axis, int64_t shift); // along a fixed axis
