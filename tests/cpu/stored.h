// Operands that are no floats. An Array holds their values, and gives them its strides.
#pragma once

#include "tests/cpu/trial.h"

#include "runtime/abi/element_type.h"

typedef struct {
  Array values;
  arenac_element_type type;
  uint8_t *data; // NULL for an absent operand
  int64_t bytes;
} Stored;

// Zeros, which end where an array would.
uint8_t *bytes_blank(Trial *t, int64_t count);
// Overwrites the values with whole numbers.
Array array_fill_between(Trial *t, Array array, int64_t low, int64_t high);
// Rounds the values to those that the type holds.
Stored store(Trial *t, Array values, arenac_element_type type);
// Room for a result. Once every element has been taken, only its guard bytes may be left.
Stored store_nothing(Trial *t, Array layout, arenac_element_type type);
double stored_take(Stored *result, const int64_t *index);
void expect_only_guards(Trial *t, const Stored *result);
