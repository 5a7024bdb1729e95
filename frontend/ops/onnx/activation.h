// The activation functions by name, as the recurrent layers ask for them.
#pragma once

#include "ir/build.h"

typedef struct {
  const char *name;
  int parameters;        // how many of alpha and beta it takes
  GateFunction function; // with their defaults
} NamedActivation;

// In any letter case; NULL when there is none.
const NamedActivation *activation_named(const char *name);
