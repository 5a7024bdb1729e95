// The checks behind arguments.h. They are what turns a malformed model into a clear refusal.
#include "frontend/ops/arguments.h"

#include <inttypes.h>
#include <string.h>

enum { MAX_LIST_LENGTH = 1 << 20 };

int64_t require_range(Context *cx, const char *what, int64_t number, int64_t low, int64_t high) {
  if (number < low || number > high)
    fail(cx, "%s is %" PRId64 ", but must be from %" PRId64 " to %" PRId64, what, number, low,
         high);
  return number;
}

Extent require_extent(Call *call, const char *what, Extent extent, Extent low, Extent high) {
  Context *cx = call->cx;
  if (extent_at_most(low, extent) && extent_at_most(extent, high)) return extent;
  const char *cause =
      pool_format(cx, "%s is %s, but must be from %s to %s", what, extent_text(cx, extent),
                  extent_text(cx, low), extent_text(cx, high));
  build_require_at_most(call->b, low, extent, "%s", cause);
  build_require_at_most(call->b, extent, high, "%s", cause);
  return extent;
}

int64_t require_fixed(Context *cx, const char *what, Extent extent) {
  if (extent_varies(extent))
    fail(cx, "%s is %s, and cannot vary from run to run", what, extent_text(cx, extent));
  return extent_number(extent);
}

void require_count(Context *cx, const char *what, int count, int expected) {
  if (count != expected) fail(cx, "%s has %d values, but needs %d", what, count, expected);
}

Value *require_type(Context *cx, const char *what, Value *x, TypeSet types) {
  if (!(types >> x->type & 1)) fail(cx, "%s cannot be of type %s", what, dtype_name(x->type));
  return x;
}

Value *require_shape(Context *cx, const char *what, Value *x, Shape shape) {
  if (!shape_equal(x->shape, shape))
    fail(cx, "%s has shape %s, but needs %s", what, shape_text(cx, x->shape),
         shape_text(cx, shape));
  return x;
}

Value *require_broadcast(Context *cx, const char *what, Value *x, Shape shape) {
  if (!shape_broadcasts_to(x->shape, shape))
    fail(cx, "%s has shape %s, which does not broadcast to %s", what, shape_text(cx, x->shape),
         shape_text(cx, shape));
  return x;
}

Value *conform_shape(Call *call, const char *what, Value *x, Shape shape) {
  for (int axis = 0; axis < shape.rank && shape.rank == rank_of(x); axis++)
    x = build_conform_axis(call->b, x, axis, shape.dims[axis]);
  return require_shape(call->cx, what, x, shape);
}

Value *conform_broadcast(Call *call, const char *what, Value *x, Shape shape) {
  return require_broadcast(call->cx, what, build_conform(call->b, x, shape), shape);
}

Value *require_rank(Context *cx, const char *what, Value *x, int low, int high) {
  if (rank_of(x) >= low && rank_of(x) <= high) return x;
  const char *shape = shape_text(cx, x->shape);
  if (low == high) fail(cx, "%s has shape %s, but needs rank %d", what, shape, low);
  fail(cx, "%s has shape %s, but needs a rank from %d to %d", what, shape, low, high);
}

Value *ranked_input(Call *call, int slot, const char *what, int low, int high) {
  return require_rank(call->cx, what, input(call, slot), low, high);
}

Value *index_input(Call *call, int slot, const char *what) {
  return require_type(call->cx, what, input(call, slot), TYPES_INTEGER);
}

Value *scalar_input(Call *call, int slot, const char *what) {
  Value *x = optional_input(call, slot);
  if (!x) return NULL;
  if (extent_differs(shape_count(x->shape), 1))
    fail(call->cx, "%s has shape %s, but must be one number", what, shape_text(call->cx, x->shape));
  return build_reshape(call->b, x, SCALAR_SHAPE);
}

Value *required_scalar(Call *call, int slot, const char *what) {
  return has_input(call, slot) ? scalar_input(call, slot, what) : input(call, slot);
}

Value *optional_operand(Call *call, int slot, const char *what, DType type, Shape shape) {
  Value *x = optional_input(call, slot);
  return x ? conform_shape(call, what, require_type(call->cx, what, x, 1U << type), shape) : NULL;
}

int list_length(Call *call, int slot, const char *what, TypeSet types) {
  Value *x = optional_input(call, slot);
  if (!x || shape_count(x->shape) == 0) return 0;
  require_type(call->cx, what, x, types);
  if (shape_varies(x->shape))
    fail(call->cx, "%s has the shape %s, but needs a fixed number of values", what,
         shape_text(call->cx, x->shape));
  if (shape_largest_count(x->shape) > MAX_LIST_LENGTH)
    fail(call->cx, "%s has more than %d values", what, MAX_LIST_LENGTH);
  return (int)shape_largest_count(x->shape);
}

Extent extent_input(Call *call, int slot, const char *what, int64_t low, Extent high) {
  if (list_length(call, slot, what, TYPES_NUMBER) != 1)
    fail(call->cx, "%s must be one number", what);
  return require_extent(call, what, input_extent(call, slot, 0, low, high), low, high);
}

Extents extents_input(Call *call, int slot, const char *what, int64_t least) {
  const int length = list_length(call, slot, what, TYPES_INTEGER);
  Extents extents = {0};
  for (int i = 0; i < length; i++)
    PUSH(call->cx, &extents, input_extent(call, slot, i, least, NO_CEILING));
  return extents;
}

Shape shape_input(Call *call, int slot, const char *what) {
  const Shape shape = shape_of_extents(call->cx, extents_input(call, slot, what, 0));
  shape_check(call->cx, shape);
  for (int axis = 0; axis < shape.rank; axis++)
    if (extent_least(shape.dims[axis]) < 0)
      build_require_at_most(call->b, 0, shape.dims[axis], "%s, %s, has a negative extent", what,
                            shape_text(call->cx, shape));
  return shape;
}

// NULL for an absent or empty list, which needs no sample.
static const Tensor *known_list(Call *call, int slot, const char *what, TypeSet types) {
  return list_length(call, slot, what, types) ? known_input(call, slot) : NULL;
}

Ints known_ints(Call *call, int slot, const char *what) {
  const Tensor *list = known_list(call, slot, what, TYPES_INTEGER);
  Ints ints = {0};
  for (int i = 0; list && i < tensor_count(list); i++)
    PUSH(call->cx, &ints, tensor_get_int(list, i));
  return ints;
}

Floats known_floats(Call *call, int slot, const char *what) {
  const Tensor *list = known_list(call, slot, what, TYPES_NUMBER);
  Floats floats = {0};
  for (int i = 0; list && i < tensor_count(list); i++)
    PUSH(call->cx, &floats, tensor_get_float(list, i));
  return floats;
}

int64_t known_int(Call *call, int slot, const char *what, int64_t low, int64_t high) {
  const Tensor *list = known_list(call, slot, what, TYPES_NUMBER);
  if (!list || tensor_count(list) != 1) fail(call->cx, "%s must be one number", what);
  int64_t number = scalar_cast(list->type, TYPE_I64, tensor_get(list, 0)).i;
  return require_range(call->cx, what, number, low, high);
}

bool has_moved(Call *call, const char *what, int slot, int since) {
  if (call->opset >= since && has_attribute(call, what))
    fail(call->cx, "%s is an input from opset %d on, not an attribute", what, since);
  if (call->opset < since && has_input(call, slot))
    fail(call->cx, "%s is an attribute before opset %d, not an input", what, since);
  return call->opset >= since;
}

Ints moved_ints(Call *call, const char *what, int slot, int since) {
  return has_moved(call, what, slot, since) ? known_ints(call, slot, what)
                                            : attribute_ints(call, what);
}

Extents moved_extents(Call *call, const char *what, int slot, int since, int64_t least) {
  if (has_moved(call, what, slot, since)) return extents_input(call, slot, what, least);
  const Ints ints = attribute_ints(call, what);
  Extents extents = {0};
  for (int i = 0; i < ints.count; i++) PUSH(call->cx, &extents, extent_from(ints.items[i]));
  return extents;
}

int64_t attribute_within(Call *call, const char *name, int64_t fallback, int64_t low,
                         int64_t high) {
  return require_range(call->cx, name, attribute_int(call, name, fallback), low, high);
}

int64_t attribute_count(Call *call, const char *name) {
  require_attribute(call, name);
  return attribute_within(call, name, 0, 1, MAX_PARAMETER);
}

int attribute_axis(Call *call, int64_t fallback, int rank) {
  return resolve_axis(call->cx, attribute_int(call, "axis", fallback), rank);
}

DType attribute_dtype(Call *call, const char *name, DType fallback) {
  int64_t number = attribute_int(call, name, 0);
  return number ? dtype_from_onnx(call->cx, number) : fallback;
}

int attribute_choice(Call *call, const char *name, const char *const *choices) {
  const char *value = attribute_string(call, name, choices[0]);
  for (int i = 0; choices[i]; i++)
    if (strcmp(value, choices[i]) == 0) return i;
  Text list = text_new(call->cx);
  for (int i = 0; choices[i]; i++) text_print(&list, "%s%s", i ? ", " : "", choices[i]);
  fail(call->cx, "%s is '%s', but must be one of: %s", name, quote_for_terminal(call->cx, value),
       text_string(&list));
}

Value *named_constant(Call *call, const char *name, const Tensor *tensor) {
  Value *constant = build_constant(call->b, tensor);
  constant->name = pool_format(call->cx, "%s.%s", call->b->origins.items[0]->name, name);
  return constant;
}

Value *float_vector(Call *call, const char *name) {
  Floats list = attribute_floats(call, name);
  Tensor *vector = tensor_new(call->cx, TYPE_F32, SHAPE(list.count));
  for (int i = 0; i < list.count; i++) tensor_set(vector, i, (Scalar){.f = list.items[i]});
  return named_constant(call, name, vector);
}

Value *int_vector(Call *call, const char *name) {
  Ints list = attribute_ints(call, name);
  return named_constant(call, name, tensor_wrap(call->cx, TYPE_I64, SHAPE(list.count), list.items));
}

Value *float_array(Call *call, const char *name, Shape shape) {
  Value *vector = float_vector(call, name);
  shape_check(call->cx, shape);
  if (extent_of(vector, 0) != shape_count(shape))
    fail(call->cx, "%s has %s values, which do not fill %s", name,
         extent_text(call->cx, extent_of(vector, 0)), shape_text(call->cx, shape));
  return build_reshape(call->b, vector, shape);
}

Shape shape_of_ints(Context *cx, Ints ints) {
  Shape shape = {0};
  for (int i = 0; i < ints.count; i++) shape_push(cx, &shape, extent_from(ints.items[i]));
  return shape;
}

Shape shape_of_extents(Context *cx, Extents extents) {
  Shape shape = {0};
  for (int i = 0; i < extents.count; i++) shape_push(cx, &shape, extents.items[i]);
  return shape;
}

Shape resolve_axis_list(Context *cx, Ints axes, int rank) {
  if (axes.count == 0) return permutation_identity(rank);
  Shape list = {0};
  Axes seen = 0;
  for (int i = 0; i < axes.count; i++) {
    int axis = resolve_axis(cx, axes.items[i], rank);
    if (axes_have(seen, axis)) fail(cx, "axis %d is listed twice", axis);
    seen |= axis_bit(axis);
    shape_push(cx, &list, axis);
  }
  return list;
}

Axes resolve_axis_set(Context *cx, Ints axes, int rank) {
  Shape list = resolve_axis_list(cx, axes, rank);
  Axes set = 0;
  for (int i = 0; i < list.rank; i++) set |= axis_bit(permutation_axis(&list, i));
  return set;
}
