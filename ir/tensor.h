// Tensors whose elements the compiler holds: weights, folded constants, the evaluator's values.
//
// They are strided, so a transposed or broadcast weight costs no memory, and their data may lie
// unaligned in a mapped file. A tensor is never changed once something else refers to it. Its
// layout is always fixed.
#pragma once

#include "ir/dtype.h"
#include "ir/shape.h"

typedef struct {
  DType type;
  Layout layout;
  void *data;
} Tensor;

Tensor *tensor_new(Context *cx, DType type, Shape shape); // zeroed and row-major
Tensor *tensor_wrap(Context *cx, DType type, Shape shape, const void *row_major_data);
Tensor *tensor_view(Context *cx, const Tensor *tensor, Layout layout);
// The same elements in aligned row-major order, from `data` on. Copies only when it must.
const Tensor *tensor_dense(Context *cx, const Tensor *tensor);
// Between float types. What is broadcast stays so.
const Tensor *tensor_convert(Context *cx, const Tensor *tensor, DType type);
// Copies between tensors of one type and shape, whatever their strides.
void tensor_copy(const Tensor *to, const Tensor *from);

static inline int64_t tensor_count(const Tensor *tensor) {
  return extent_number(shape_count(tensor->layout.shape));
}
static inline int64_t tensor_dim(const Tensor *tensor, int axis) {
  return shape_number(&tensor->layout.shape, axis);
}
static inline int64_t tensor_stride(const Tensor *tensor, int axis) {
  return extent_number(tensor->layout.strides[axis]);
}
// The same, counting a broadcast element once.
static inline int64_t tensor_stored_count(const Tensor *tensor) {
  return extent_number(shape_count(layout_unbroadcast(&tensor->layout).shape));
}
static inline void *tensor_address(const Tensor *tensor, int64_t element_offset) {
  return (char *)tensor->data + element_offset * dtype_size(tensor->type);
}
// By row-major position, whatever the strides.
Scalar tensor_get(const Tensor *tensor, int64_t position);
void tensor_set(const Tensor *tensor, int64_t position, Scalar value);
int64_t tensor_get_int(const Tensor *tensor, int64_t position);
double tensor_get_float(const Tensor *tensor, int64_t position);
// Whether it has elements and all are the same.
bool tensor_is_uniform(const Tensor *tensor, Scalar *out);
bool tensor_equal(const Tensor *a, const Tensor *b); // in type, shape and every bit
