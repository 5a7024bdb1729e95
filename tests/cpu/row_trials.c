// Softmax and the normalisations against their definitions.
#include "tests/cpu/trial.h"

#include "runtime/cpu/normalize.h"

void softmax_trial(Trial *t) {
  int64_t length = draw_size(t, 6000), rows = draw_size(t, 6);
  Array original = array_random(t, DIMS(2, rows, length), 2), x = array_copy(t, original, 2);
  // Far from zero, where the exponential alone would overflow, and with some elements masked.
  EACH_INDEX(i, x.dims) {
    *array_at(&x, i) = *array_at(&original, i) =
        one_in(t, 9) ? -INFINITY : *array_at(&x, i) * 5 + 800;
  }
  Array y = vary(t, 0, 1) ? x : array_blank(t, x.dims, 2);
  AcSoftmax s = {length,
                 one_in(t, 2),
                 {2, {{2, {y.strides[0], x.strides[0]}}, {rows, {y.strides[1], x.strides[1]}}}}};
  ac_softmax(t->run, &s, y.data, x.data);
  EACH_INDEX(i, DIMS(2, rows)) {
    const float *from = array_at(&original, i), *to = array_at(&y, i);
    double sum = 0;
    for (int64_t j = 0; j < length; j++) sum += exp(from[j] - 800.0);
    for (int64_t j = 0; j < length; j++) {
      double share = exp(from[j] - 800.0) / sum;
      expect_near(t, to[j], s.logarithm ? log(share) : share, 0);
    }
  }
}

// A scale or shift that varies along some of the three axes.
static Array draw_parameter(Trial *t, const int64_t *dims) {
  if (one_in(t, 4)) return (Array){0};
  int64_t own[ARRAY_RANK] = {0};
  for (int axis = 0; axis < 3; axis++) own[axis] = one_in(t, 2) ? dims[axis] : 1;
  Array parameter = array_random(t, own, ROW_MAJOR);
  for (int axis = 0; axis < 3; axis++)
    if (own[axis] == 1) parameter.strides[axis] = 0;
  return parameter;
}

void normalize_trial(Trial *t) {
  int64_t rows = draw_size(t, 9), pieces = draw(t, 1, 3), length = draw_size(t, 3000),
          count = pieces * length;
  Array original = array_random(t, DIMS(rows, pieces, length), ROW_MAJOR),
        x = array_copy(t, original, ROW_MAJOR);
  Array y = vary(t, 0, 1) ? x : array_blank(t, x.dims, ROW_MAJOR);
  Array scale = draw_parameter(t, x.dims), shift = draw_parameter(t, x.dims);
  AcNormalize n = {pieces,
                   length,
                   one_in(t, 2),
                   0.01f,
                   {scale.strides[1], scale.strides[2]},
                   {shift.strides[1], shift.strides[2]},
                   {1, {{rows, {count, count, scale.strides[0], shift.strides[0]}}}}};
  ac_normalize(t->run, &n, y.data, x.data, scale.data, shift.data);
  for (int64_t row = 0; row < rows; row++) {
    const float *from = &AT(original, row);
    double mean = 0, variance = 0;
    for (int64_t i = 0; n.centered && i < count; i++) mean += from[i] / (double)count;
    for (int64_t i = 0; i < count; i++) variance += pow(from[i] - mean, 2) / (double)count;
    EACH_INDEX(i, DIMS(pieces, length)) {
      double expected = (AT(original, row, i[0], i[1]) - mean) / sqrt(variance + n.epsilon);
      if (scale.data) expected *= AT(scale, row, i[0], i[1]);
      expect_near(t, AT(y, row, i[0], i[1]), expected + OR_ZERO(shift, row, i[0], i[1]), 0);
    }
  }
}

void normalize_gradient_trial(Trial *t) {
  int64_t rows = draw_size(t, 5), pieces = draw(t, 1, 2), length = draw_size(t, 4500),
          count = pieces * length;
  Array x = array_random(t, DIMS(rows, pieces, length), ROW_MAJOR);
  Array dy = array_random(t, x.dims, ROW_MAJOR), scale = draw_parameter(t, x.dims);
  enum { APART, OVER_X, OVER_DY };
  int64_t place = vary(t, APART, OVER_DY);
  Array dx = array_copy(t, place == OVER_X ? x : dy, ROW_MAJOR);
  AcNormalize n = {pieces,
                   length,
                   one_in(t, 2),
                   0.1f,
                   {scale.strides[1], scale.strides[2]},
                   .rows = {1, {{rows, {count, count, scale.strides[0], count}}}}};
  ac_normalize_gradient(t->run, &n, dx.data, place == OVER_X ? dx.data : x.data, scale.data,
                        place == OVER_DY ? dx.data : dy.data);
#define SCALED(i)                                                                                  \
  ((double)AT(dy, row, 0, i) * (scale.data ? AT(scale, row, (i) / length, (i) % length) : 1))
  for (int64_t row = 0; row < rows; row++) {
    const float *from = &AT(x, row);
    double mean = 0, spread = n.epsilon, offset = 0, slope = 0;
    for (int64_t i = 0; n.centered && i < count; i++)
      mean += from[i] / (double)count, offset += SCALED(i) / (double)count;
    for (int64_t i = 0; i < count; i++) {
      spread += pow(from[i] - mean, 2) / (double)count;
      slope += SCALED(i) * (from[i] - mean) / (double)count;
    }
    for (int64_t i = 0; i < count; i++)
      expect_near(t, AT(dx, row, 0, i),
                  (SCALED(i) - offset - (from[i] - mean) * slope / spread) / sqrt(spread), 0);
  }
#undef SCALED
}
