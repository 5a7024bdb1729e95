// The instruction sets that the CPU back end compiles for.
#pragma once

#include "base/context.h"

// Instructions for products of bytes, which --arch names after a '+'. Only the kernels of
// runtime/cpu/narrow use them, and a plan is the same with and without.
typedef struct {
  const char *arch, *name;
  const char *const *flags;
} CpuExtension;

typedef struct {
  const char *name;    // as --arch and Target.arch spell it
  const char *machine; // as uname spells it; NULL when any will do
  // What cc needs for runtime/cpu and for generated code, besides the include path. NULL ends it.
  const char *const *flags;
  int lanes;                     // floats in a vector
  int panel_vectors;             // in a row of a panel of packed weights
  const CpuExtension *extension; // or NULL
} CpuArch;

// NULL and "native" mean the best that this processor runs. Fails on an unknown name.
const CpuArch *cpu_arch_find(Context *cx, const char *name);
