// One row against a matrix reads each weight once, and is bound by memory. Intel's cores fetch a
// quarter more from a dozen places at once than from one, so many panels go through the depth
// abreast, a few cache lines of each at a time. They lie as far apart as they can, so that each
// place is a long run of memory. Their sums rest in the first cache.
#ifndef ARENAC_RUNTIME_CPU_ONE_ROW_H
#define ARENAC_RUNTIME_CPU_ONE_ROW_H

#include "runtime/cpu/product.h"
#include "runtime/cpu/vector.h"

enum { AC_MOST_ABREAST = 12 };

typedef struct {
  const AcProduct *product;
  const float *x;
  int64_t column, spacing; // the first panel's, and from there to the next
  int panels;
  Vec sums[AC_MOST_ABREAST][AC_PANEL_VECTORS];
} AcAbreast;

// Adds to the sums the whole depth's products, in the order that a taller tile takes them.
typedef void AcAddAbreast(AcAbreast *abreast, void *state);

// Computes the whole panels from `begin` on, if the block is one plain row. Returns the first
// column that is still to do.
int64_t ac_multiply_one_row(const AcBlock *block, int64_t begin, int64_t end, AcAddAbreast *add,
                            void *state);

AcAddAbreast ac_add_packed_floats;

#endif
