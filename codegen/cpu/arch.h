// The instruction sets that the CPU back end compiles for.
#pragma once

#include "base/context.h"

typedef struct {
  const char *name;    // as --arch and Target.arch spell it
  const char *machine; // as uname spells it; NULL when any will do
  // What cc needs for runtime/cpu and for generated code, besides the include path. NULL ends it.
  const char *const *flags;
  int lanes;         // floats in a vector
  int panel_vectors; // in a row of a panel of packed weights
} CpuArch;

// NULL and "native" mean the best that this processor runs. Fails on an unknown name.
const CpuArch *cpu_arch_find(Context *cx, const char *name);
