// Everything that the IR knows of one primitive, in one place. Each family has a file that defines
// its descriptors.
#pragma once

#include "ir/build.h"

typedef struct {
  DType type;
  Shape shape;
} ValueType;
typedef VECTOR(ValueType) Signature;

typedef struct {
  const char *name;
  int slots;    // the fixed number of input slots, or 0 where it varies
  int required; // how many of the first inputs must be present
  // Checks the inputs and attributes, and lists the outputs.
  void (*infer)(Context *cx, const Node *node, Signature *out);
  // The one output. Where this is NULL or returns NULL, the decomposition is evaluated.
  const Tensor *(*evaluate)(Context *cx, const Node *node, const Tensor *const *inputs);
  Values (*decompose)(Builder *b, const Node *node);
  void (*print)(const Node *node, Text *out); // the attributes, each after a space
  // Roughly how many operations go into one output element, where that is more than a few.
  int64_t (*depth)(const Node *node);
} Descriptor;

const Descriptor *descriptor_of(Primitive primitive);

extern const Descriptor reshape_descriptor, transpose_descriptor, slice_descriptor,
    broadcast_descriptor;                                                      // views.c
extern const Descriptor slide_descriptor, blank_descriptor, update_descriptor; // bands.c
extern const Descriptor map_descriptor, reduce_descriptor;                     // elementwise.c
extern const Descriptor scan_descriptor, sort_descriptor, concat_descriptor;   // along.c
extern const Descriptor gather_descriptor, scatter_descriptor;                 // indexing.c
extern const Descriptor matmul_descriptor, conv_descriptor;                    // products.c
extern const Descriptor pool_descriptor;                                       // window.c
extern const Descriptor pad_descriptor, batch_norm_descriptor, softmax_descriptor,
    normalize_descriptor, attention_descriptor; // composites.c
extern const Descriptor check_descriptor, if_descriptor, loop_descriptor,
    yield_descriptor; // control.c

void recurrent_infer(Context *cx, const Node *node, Signature *out);
Values recurrent_decompose(Builder *b, const Node *node);

// For the descriptors' own use. The checks pass over an absent value, and `role` names it.
void signature_add(Context *cx, Signature *out, DType type, Shape shape);
void expect_type(Context *cx, const Value *value, DType type, const char *role);
void expect_float(Context *cx, const Value *value, const char *role);
void expect_shape(Context *cx, const Value *value, DType type, Shape shape, const char *role);
void expect_broadcast(Context *cx, const Value *value, Shape shape, const char *role);
void expect_axis(Context *cx, const Value *value, int axis);
Values values_of_one(Context *cx, Value *value);
// The extents of a window's result over [N, C, spatial...], which keeps N and C.
Shape window_result(Context *cx, const Window *window, Shape input, const int64_t *overhang,
                    bool transposed);
void axis_attributes_print(const Node *node, Text *out);
void window_print(const Window *window, Text *out);

// The elements in row-major order, and back, for evaluators that want plain arrays.
Scalar *tensor_to_scalars(Context *cx, const Tensor *tensor);
void tensor_from_scalars(const Tensor *tensor, const Scalar *scalars);
// The type that sums of `type` are kept in while they grow.
DType accumulator_type(DType type);
