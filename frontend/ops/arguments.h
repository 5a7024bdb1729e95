// Reading a node's inputs and attributes, with the checks that many operators share. Each fails
// with a message that names the argument by `what`, which is its name in ONNX.
#pragma once

#include "frontend/operator.h"

// The largest stride, block, count and so on. The product of two cannot overflow.
#define MAX_PARAMETER ((int64_t)INT32_MAX)

static inline int rank_of(const Value *x) { return x->shape.rank; }
// Negative axes count from the end.
static inline Extent extent_of(const Value *x, int axis) {
  return x->shape.dims[axis < 0 ? axis + x->shape.rank : axis];
}

int64_t require_range(Context *cx, const char *what, int64_t number, int64_t low, int64_t high);
// One that varies is left to the run, unless it can be proved.
Extent require_extent(Call *call, const char *what, Extent extent, Extent low, Extent high);
int64_t require_fixed(Context *cx, const char *what, Extent extent); // the same in every run
void require_count(Context *cx, const char *what, int count, int expected);
Value *require_type(Context *cx, const char *what, Value *x, TypeSet types);
Value *require_shape(Context *cx, const char *what, Value *x, Shape shape);
Value *require_broadcast(Context *cx, const char *what, Value *x, Shape shape);
// As those two, but extents that vary are left to the run. Go on with the result.
Value *conform_shape(Call *call, const char *what, Value *x, Shape shape);
Value *conform_broadcast(Call *call, const char *what, Value *x, Shape shape);
Value *require_rank(Context *cx, const char *what, Value *x, int low, int high);

Value *ranked_input(Call *call, int slot, const char *what, int low, int high);
Value *index_input(Call *call, int slot, const char *what); // of an integer type
// An input of one element, as a scalar; NULL when absent.
Value *scalar_input(Call *call, int slot, const char *what);
Value *required_scalar(Call *call, int slot, const char *what); // the same, but fails
// An input of the type and shape given, or NULL.
Value *optional_operand(Call *call, int slot, const char *what, DType type, Shape shape);

int list_length(Call *call, int slot, const char *what, TypeSet types); // 0 when absent

// Inputs that give sizes, which may vary or depend on the data (see input_extent).
Extent extent_input(Call *call, int slot, const char *what, int64_t low, Extent high); // one number
// An absent list is empty. `least` is for the elements that must be measured; none is checked.
Extents extents_input(Call *call, int slot, const char *what, int64_t least);
Shape shape_input(Call *call, int slot, const char *what); // the same, and none is negative

// Inputs that must be the same in every run. An absent list is empty.
Ints known_ints(Call *call, int slot, const char *what);
Floats known_floats(Call *call, int slot, const char *what);
int64_t known_int(Call *call, int slot, const char *what, int64_t low, int64_t high);
// A list that was an attribute until it became input `slot` in opset `since`.
bool has_moved(Call *call, const char *what, int slot, int since); // in this node
Ints moved_ints(Call *call, const char *what, int slot, int since);
Extents moved_extents(Call *call, const char *what, int slot, int since, int64_t least);

int64_t attribute_within(Call *call, const char *name, int64_t fallback, int64_t low, int64_t high);
int64_t attribute_count(Call *call, const char *name); // required and positive
static inline bool attribute_flag(Call *call, const char *name, bool fallback) {
  return attribute_int(call, name, fallback) != 0;
}
int attribute_axis(Call *call, int64_t fallback, int rank);
// A type by its ONNX number, where zero counts as absent.
DType attribute_dtype(Call *call, const char *name, DType fallback);
// The position of a string attribute's value among the choices, the first of which is the default.
#define ATTRIBUTE_CHOICE(call, name, ...)                                                          \
  attribute_choice(call, name, (const char *const[]){__VA_ARGS__, NULL})
int attribute_choice(Call *call, const char *name, const char *const *choices);

// A constant that reports call after the node and `name`.
Value *named_constant(Call *call, const char *name, const Tensor *tensor);
// A list attribute as a vector, which is empty when the attribute is absent.
Value *float_vector(Call *call, const char *name); // float32
Value *int_vector(Call *call, const char *name);   // int64
// A list of floats that must fill `shape`.
Value *float_array(Call *call, const char *name, Shape shape);

Shape shape_of_ints(Context *cx, Ints ints);
Shape shape_of_extents(Context *cx, Extents extents);
// The axes in the order given, none negative or repeated. An empty list stands for them all.
Shape resolve_axis_list(Context *cx, Ints axes, int rank);
Axes resolve_axis_set(Context *cx, Ints axes, int rank);
