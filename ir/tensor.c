#include "ir/tensor.h"

#include <string.h>

Tensor *tensor_new(Context *cx, DType type, Shape shape) {
  shape_check(cx, shape);
  return tensor_wrap(cx, type, shape,
                     pool_alloc(cx, extent_number(shape_count(shape)), (size_t)dtype_size(type)));
}

Tensor *tensor_wrap(Context *cx, DType type, Shape shape, const void *row_major_data) {
  shape_check(cx, shape);
  Tensor *tensor = NEW(cx, Tensor);
  *tensor = (Tensor){type, layout_row_major(shape), (void *)row_major_data};
  return tensor;
}

Tensor *tensor_view(Context *cx, const Tensor *tensor, Layout layout) {
  Tensor *view = NEW(cx, Tensor);
  *view = (Tensor){tensor->type, layout, tensor->data};
  return view;
}

const Tensor *tensor_dense(Context *cx, const Tensor *tensor) {
  const bool aligned = (uintptr_t)tensor->data % (uintptr_t)dtype_size(tensor->type) == 0;
  if (aligned && tensor_count(tensor) > 0 && layout_is_row_major(&tensor->layout))
    return tensor_wrap(cx, tensor->type, tensor->layout.shape,
                       tensor_address(tensor, extent_number(tensor->layout.offset)));
  const Tensor *dense = tensor_new(cx, tensor->type, tensor->layout.shape);
  tensor_copy(dense, tensor);
  return dense;
}

// Inlined for each size, so that the memcpy becomes one move.
static inline void copy_row(char *to, int64_t to_stride, const char *from, int64_t from_stride,
                            int64_t count, int size) {
  for (int64_t i = 0; i < count; i++)
    memcpy(to + i * to_stride * size, from + i * from_stride * size, (size_t)size);
}

void tensor_copy(const Tensor *to, const Tensor *from) {
  if (tensor_count(to) == 0) return;
  Layout layouts[] = {to->layout, from->layout};
  layouts_coalesce(layouts, 2);
  const int last = layouts[0].shape.rank - 1, size = dtype_size(to->type);
  const int64_t count = shape_number(&layouts[0].shape, last);
  const int64_t to_stride = extent_number(layouts[0].strides[last]),
                from_stride = extent_number(layouts[1].strides[last]);
  const Shape rows = shape_with(layouts[0].shape, last, 1);
  FOR_EACH_INDEX (row, rows) {
    char *out = tensor_address(to, layout_locate(&layouts[0], &row));
    const char *in = tensor_address(from, layout_locate(&layouts[1], &row));
    if (to_stride == 1 && from_stride == 1)
      memcpy(out, in, (size_t)(count * size));
    else if (size == 4)
      copy_row(out, to_stride, in, from_stride, count, 4);
    else
      copy_row(out, to_stride, in, from_stride, count, size);
  }
}

static void *element_at(const Tensor *tensor, int64_t position) {
  int64_t offset = extent_number(tensor->layout.offset);
  for (int axis = tensor->layout.shape.rank - 1; position > 0 && axis >= 0; axis--) {
    offset += position % tensor_dim(tensor, axis) * tensor_stride(tensor, axis);
    position /= tensor_dim(tensor, axis);
  }
  return tensor_address(tensor, offset);
}

Scalar tensor_get(const Tensor *tensor, int64_t position) {
  return scalar_load(tensor->type, element_at(tensor, position));
}

void tensor_set(const Tensor *tensor, int64_t position, Scalar value) {
  scalar_store(tensor->type, element_at(tensor, position), value);
}

int64_t tensor_get_int(const Tensor *tensor, int64_t position) {
  return scalar_cast(tensor->type, TYPE_I64, tensor_get(tensor, position)).i;
}

double tensor_get_float(const Tensor *tensor, int64_t position) {
  return scalar_cast(tensor->type, TYPE_F64, tensor_get(tensor, position)).f;
}

bool tensor_is_uniform(const Tensor *tensor, Scalar *out) {
  const Tensor distinct = {tensor->type, layout_unbroadcast(&tensor->layout), tensor->data};
  const int64_t count = tensor_count(&distinct);
  if (count == 0) return false;
  const Scalar first = tensor_get(&distinct, 0);
  for (int64_t i = 1; i < count; i++)
    if (tensor_get(&distinct, i).u != first.u) return false;
  if (out) *out = first;
  return true;
}

bool tensor_equal(const Tensor *a, const Tensor *b) {
  if (a->type != b->type || !shape_equal(a->layout.shape, b->layout.shape)) return false;
  if (a->data == b->data && layout_equal(&a->layout, &b->layout)) return true;
  const int64_t count = tensor_count(a);
  for (int64_t i = 0; i < count; i++)
    if (memcmp(element_at(a, i), element_at(b, i), (size_t)dtype_size(a->type)) != 0) return false;
  return true;
}

const Tensor *tensor_convert(Context *cx, const Tensor *tensor, DType type) {
  if (tensor->type == type) return tensor;
  const Tensor *from = tensor_view(cx, tensor, layout_unbroadcast(&tensor->layout));
  const Tensor *to = tensor_new(cx, type, from->layout.shape);
  for (int64_t i = 0, count = tensor_count(to); i < count; i++)
    tensor_set(to, i, tensor_get(from, i));
  return tensor_view(cx, to, layout_broadcast(&to->layout, tensor->layout.shape));
}
