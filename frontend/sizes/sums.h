// Dimensions that every run must find to be a sum of others, as a decoder's total length is.
//
// The importer learns that only where two tensors meet, when the same size already has two
// spellings and a slice between them hides the patterns. `simplify` cannot mend it if the sum may
// pass the dimension's largest, because tables were folded for that. So the model is imported once
// more.
#pragma once

#include "frontend/onnx_value.h"
#include "ir/build.h"

// Each has the dimension on its left.
Requirements required_sums(Graph *graph);
// The inputs, with each such axis spelled as its sum.
OnnxValues spelled_as_sums(Builder *b, OnnxValues inputs, Requirements sums);
