// How the kernels' operands lie in memory. Every element is a float, and every stride and offset
// counts elements.
#ifndef ARENAC_RUNTIME_CPU_OPERANDS_H
#define ARENAC_RUNTIME_CPU_OPERANDS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#if defined(__AVX512F__) && !defined(AC_PORTABLE)
#define AC_LANES 16
#define AC_PANEL_VECTORS 4
#elif defined(__AVX2__) && defined(__FMA__) && !defined(AC_PORTABLE)
#define AC_LANES 8
#define AC_PANEL_VECTORS 2
#elif defined(__aarch64__) && !defined(AC_PORTABLE)
#define AC_NEON
#define AC_LANES 4
#define AC_PANEL_VECTORS 4
#else
#define AC_LANES 4
#define AC_PANEL_VECTORS 2
#endif

// A packed matrix is its panels of AC_PANEL columns one after another, each row-major. The last is
// narrower where fewer vectors hold it, and is filled up with zeros.
#define AC_PANEL (AC_LANES * AC_PANEL_VECTORS)

// So many columns, a whole number of panels, use an operand while it is in the nearest cache.
#define AC_SPAN 64

typedef struct {
  int64_t row, column;
} AcStrides;

// The leading axes that a kernel repeats itself over, outermost first, with a stride for each of
// its operands in the order of its parameters.
enum { AC_BATCH_AXES = 12, AC_BATCH_OPERANDS = 5 };
typedef struct {
  int rank;
  struct {
    int64_t extent, strides[AC_BATCH_OPERANDS];
  } axes[AC_BATCH_AXES];
} AcBatch;

typedef struct {
  int64_t of[AC_BATCH_OPERANDS];
} AcOffsets;

static inline int64_t ac_min(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t ac_max(int64_t a, int64_t b) { return a > b ? a : b; }
static inline int64_t ac_ceil_div(int64_t a, int64_t b) { return a / b + (a % b > 0); }
static inline int64_t ac_round_up(int64_t a, int64_t unit) { return ac_ceil_div(a, unit) * unit; }

// The size of the fewest, most even pieces of at most `limit` that make up `total`, which is
// positive.
static inline int64_t ac_even_piece(int64_t total, int64_t limit) {
  return total <= limit ? total : ac_ceil_div(total, ac_ceil_div(total, limit));
}

// An offset into an operand that may be absent.
static inline const float *ac_optional(const float *operand, int64_t offset) {
  return operand ? operand + offset : NULL;
}

static inline int64_t ac_batch_count(const AcBatch *batch) {
  int64_t count = 1;
  for (int axis = 0; axis < batch->rank; axis++) count *= batch->axes[axis].extent;
  return count;
}

static inline AcOffsets ac_batch_locate(const AcBatch *batch, int64_t item) {
  AcOffsets offsets = {{0}};
  for (int axis = batch->rank - 1; axis >= 0; axis--) {
    int64_t index = axis ? item % batch->axes[axis].extent : item;
    if (axis) item /= batch->axes[axis].extent;
    for (int i = 0; i < AC_BATCH_OPERANDS; i++)
      offsets.of[i] += index * batch->axes[axis].strides[i];
  }
  return offsets;
}

#endif
