// What the models of ai.onnx.ml share. Their parameters are attributes, their input is a row of
// features for each sample, and their scores pass through a transform and choose a label.
#pragma once

#include "frontend/ops/compose.h"

int64_t feature_count(Call *call, const Value *x); // its last extent, which cannot vary
// The input as [samples, features]. A vector is one sample.
Value *sample_rows(Call *call, int slot);
// float32 [samples, rows], where the attribute `name` lists rows as long as those of `x`.
Value *dot_with_rows(Call *call, Value *x, const char *name, Extent rows);

// Numbered as TreeEnsemble numbers them.
typedef enum {
  TRANSFORM_NONE,
  TRANSFORM_SOFTMAX,
  TRANSFORM_LOGISTIC,
  TRANSFORM_SOFTMAX_ZERO,
  TRANSFORM_PROBIT,
} Transform;

Transform attribute_transform(Call *call);
// Whether the scores that go into it may be probabilities already.
static inline bool takes_probabilities(Transform transform) {
  return transform == TRANSFORM_NONE || transform == TRANSFORM_PROBIT;
}
Value *transformed(Builder *b, Transform transform, Value *scores); // of [samples, columns]

// A binary classifier may score only its second class. This gives both: [1 - s, s] for a
// probability, and otherwise [-s, s].
Value *both_classes(Builder *b, Value *score, bool is_probability);

// The labels are the strings of classlabels_strings, or the integers of `int_labels`.
int64_t class_count(Call *call, const char *int_labels);
// Sets output 0 to the label of each row's first highest column.
void set_best_label(Call *call, const char *int_labels, Value *columns);
