// The harness for runtime/cpu. It needs only libc, so that it also runs cross-compiled.
//
// A trial draws a problem from its seed, runs a kernel and checks it against plain loops in double
// precision. It is run twice, with other strides, threads and tilings, and must give the same bits.
// Arrays touch an unmapped page, and the gaps between their elements hold a NaN that must survive.
#pragma once

#include "runtime/abi/run.h"
#include "runtime/cpu/activation.h"

enum { ARRAY_RANK = 5, MOST_ARRAYS = 32, ANY_AXIS = -1, ROW_MAJOR = -2 };

typedef struct {
  float *data; // NULL for an absent operand
  int64_t dims[ARRAY_RANK], strides[ARRAY_RANK];
  float *mapping;
  int64_t mapped_floats;
} Array;

typedef struct {
  const char *name;
  int seed;
  AcRun *run;
  uint64_t problem, circumstances; // random states: the same in both runs, and different
  uint64_t digest;                 // of the results
  Array arrays[MOST_ARRAYS];
  int array_count;
} Trial;

// From `low` to `high`, both included.
int64_t draw(Trial *t, int64_t low, int64_t high);
bool one_in(Trial *t, int odds);
int64_t draw_size(Trial *t, int64_t most); // mostly small
AcActivation draw_activation(Trial *t);
// A choice that must not change the result.
int64_t vary(Trial *t, int64_t low, int64_t high);

#define DIMS(...) ((const int64_t[ARRAY_RANK]){__VA_ARGS__})
// Numbers from -1 to 1. `unit_axis` is the axis with stride 1, ANY_AXIS or ROW_MAJOR (without
// gaps).
Array array_random(Trial *t, const int64_t *dims, int unit_axis);
Array array_blank(Trial *t, const int64_t *dims, int unit_axis);
Array array_copy(Trial *t, Array from, int unit_axis);
// Matrices [count, rows, columns] as packed panels of the given width.
const float *array_pack(Trial *t, Array matrices, int64_t panel);

static inline float *array_at(const Array *array, const int64_t *index) {
  float *at = array->data;
  for (int axis = 0; axis < ARRAY_RANK; axis++) at += index[axis] * array->strides[axis];
  return at;
}
#define AT(array, ...) (*array_at(&(array), DIMS(__VA_ARGS__)))
#define OR_ZERO(array, ...) ((array).data ? AT(array, __VA_ARGS__) : 0)

static inline AcStrides strides_from(Array array, int axis) {
  return (AcStrides){array.strides[axis], array.strides[axis + 1]};
}

bool index_next(int64_t *index, const int64_t *dims);
#define EACH_INDEX(index, dims_)                                                                   \
  for (int64_t index[ARRAY_RANK] = {0}, index##_more = 1; index##_more;                            \
       index##_more = index_next(index, dims_))

double activated(AcActivation f, double x);
// Ends the process unless they agree, to a tolerance that grows with the terms of a sum.
void expect_near(Trial *t, float actual, double expected, int64_t terms);
void expect_equal(Trial *t, double actual, double expected);
// One matrix of B may serve all of A's.
void expect_product(Trial *t, Array c, Array a, Array b, Array bias, Array residual,
                    AcActivation activation, int64_t terms);
_Noreturn void fail_trial(const Trial *t, const char *what);

void matmul_trial(Trial *t), strassen_trial(Trial *t), conv_trial(Trial *t),
    depthwise_trial(Trial *t), winograd_trial(Trial *t), pool_trial(Trial *t),
    softmax_trial(Trial *t), normalize_trial(Trial *t), attention_trial(Trial *t),
    cached_attention_trial(Trial *t), recurrent_trial(Trial *t);
void unpacked_trial(Trial *t), normalize_gradient_trial(Trial *t),
    attention_gradient_trial(Trial *t), recurrent_gradient_trial(Trial *t);
void weight_gradient_trial(Trial *t), depthwise_gradient_trial(Trial *t),
    winograd_unpacked_trial(Trial *t), winograd_gradient_trial(Trial *t), unpool_trial(Trial *t),
    channel_sums_trial(Trial *t);
void integer_matmul_trial(Trial *t), quantizing_matmul_trial(Trial *t),
    integer_conv_trial(Trial *t), integer_depthwise_trial(Trial *t), byte_pool_trial(Trial *t),
    byte_sum_trial(Trial *t);
void widened_matmul_trial(Trial *t), rounded_matmul_trial(Trial *t), widened_conv_trial(Trial *t);
