// Element types and shapes in the compiler and the executable: their names, and single elements as
// numbers.
#pragma once

#include "runtime/abi/model.h"

#include <stdio.h>

typedef struct {
  const char *name; // "float32"
  int size;
  char kind; // as NumPy spells it: 'f', 'i', 'u' or 'b'
} AcTypeInfo;

enum { AC_TYPE_LIMIT = 32 }; // above every type's number
extern const AcTypeInfo ac_types[AC_TYPE_LIMIT];

// NULL for a number that is no AcType.
static inline const AcTypeInfo *ac_type_info(int64_t type) {
  return type > 0 && type < AC_TYPE_LIMIT && ac_types[type].name ? &ac_types[type] : NULL;
}
static inline int ac_type_size(AcType type) { return ac_types[type].size; }
static inline const char *ac_type_name(AcType type) { return ac_types[type].name; }
static inline bool ac_type_is_float(AcType type) { return ac_types[type].kind == 'f'; }

// An element travels as its bits, in the low end of a uint64_t. `elements` need not be aligned.
uint64_t ac_bits_load(AcType type, const void *elements, int64_t position);
void ac_bits_store(AcType type, void *elements, int64_t position, uint64_t bits);
uint64_t ac_bits_extend(AcType type, uint64_t bits); // an integer's, by its sign or by zeros
double ac_bits_to_number(AcType type, uint64_t bits);
uint64_t ac_bits_from_number(AcType type, double number); // rounds a float to the nearest
// Between two float types, or two that are not. False for an integer that `to` cannot hold.
bool ac_bits_convert(AcType from, AcType to, uint64_t *bits);
bool ac_all_finite(AcType type, const void *elements, int64_t count);
void ac_bits_print(FILE *out, AcType type, uint64_t bits);

typedef struct {
  int rank;
  int64_t dims[AC_MAX_RANK];
} AcShape;

typedef struct {
  char chars[AC_MAX_RANK * 21 + 3];
} AcShapeText;

AcShape ac_shape(int rank, const int64_t *dims);
AcShape ac_shape_at(int rank, const AcExtent *dims, AcSizes at); // with no extent below 0
bool ac_shape_equal(const AcShape *a, const AcShape *b);
int64_t ac_shape_count(const AcShape *shape);    // AC_NONE for a negative extent or an absurd size
AcShapeText ac_shape_text(const AcShape *shape); // "[1,3,224,224]"
void ac_shape_strides(const AcShape *shape, int64_t out_row_major[AC_MAX_RANK]);

// Visits the elements of a strided tensor in row-major order.
typedef struct {
  const AcShape *shape;
  const int64_t *strides;
  int64_t position; // of the current element
  int64_t index[AC_MAX_RANK];
} AcWalk;

void ac_walk_advance(AcWalk *walk);

// A strided tensor in the host's memory.
typedef struct {
  AcType type;
  AcShape shape;
  int64_t strides[AC_MAX_RANK]; // in elements
  const char *data;             // its first element
} AcView;

AcView ac_view_row_major(AcType type, AcShape shape, const void *data);
static inline AcWalk ac_view_walk(const AcView *view) {
  return (AcWalk){.shape = &view->shape, .strides = view->strides};
}
static inline uint64_t ac_view_next(const AcView *view, AcWalk *walk) {
  uint64_t bits = ac_bits_load(view->type, view->data, walk->position);
  ac_walk_advance(walk);
  return bits;
}
// Its type, shape, statistics and first `values` elements, on two lines.
void ac_view_print(FILE *out, const AcView *view, int values);
