// Weights that a product of floats reads as halves or as codes.
#ifndef ARENAC_RUNTIME_CPU_NARROW_WEIGHTS_H
#define ARENAC_RUNTIME_CPU_NARROW_WEIGHTS_H

#include "runtime/abi/element_type.h"
#include "runtime/cpu/operands.h"

typedef struct AcBlock AcBlock; // runtime/cpu/product.h

// Computes a block's strips for the columns from `begin` to `end` of one group.
typedef void AcMultiplyGroup(const AcBlock *block, int64_t group, int64_t begin, int64_t end);

typedef struct {
  AcMultiplyGroup *multiply; // of runtime/cpu/narrow/floats.h, which only such models link
  arenac_element_type type;  // a half, or else uint8
  bool nibbles;
  arenac_element_type scale_type;
  int64_t block; // rows to a scale, a multiple of 8; or 0 for all
  int32_t zero;  // where there are no zero points
} AcNarrowFormat;

// Each is a packed matrix for each group. Codes are unsigned, and packed with no sums as
// runtime/cpu/narrow/layout.h says. The scales and the zero points have a row for each block.
typedef struct {
  const AcNarrowFormat *format;
  const void *weights, *scales, *zeros;
  int64_t first_group;
} AcNarrowWeights;

#endif
