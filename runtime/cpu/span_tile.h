// The register tile of attention's two products, which have a query in each lane:
//
//   C = C * fade + A x B
//
// They are too shallow for runtime/cpu/tile.h, whose start and finish would take a tenth of their
// time. Each sum is taken in order of depth, so the shape of a tile does not change its bits.
#ifndef ARENAC_RUNTIME_CPU_SPAN_TILE_H
#define ARENAC_RUNTIME_CPU_SPAN_TILE_H

#include "runtime/cpu/vector.h"

// Rows that will be read next. They lie too far apart for the processor to guess.
typedef struct {
  const char *rows;
  int64_t count;
  int64_t stride, length; // in bytes
} AcUpcoming;

typedef struct {
  int64_t rows, depth; // both positive
  int vectors;
  const float *a;
  AcStrides a_strides;
  const Vec *b;
  Vec *c;           // the rows of both are `vectors` apart
  const Vec *fades; // one for each vector; or NULL, and C is not read
  AcUpcoming upcoming;
} AcSpanProduct;

void ac_multiply_span(const AcSpanProduct *product);

#endif
