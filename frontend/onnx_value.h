// An ONNX value: what a name in the file stands for while importing. The Graph's Values are only
// tensors, so sequences and optionals exist here alone, and dissolve into the
// tensors that they hold. So do a classifier's string labels, which are held as their positions in
// its list. Those are only ever moved, since arithmetic or a comparison would tell the difference.
// Tensors of 4-bit integers are held in wider types, and only a few operators take them.
#pragma once

#include "base/words.h"
#include "ir/graph.h"

// An optional that holds something is that thing itself.
typedef enum {
  ONNX_TENSOR,
  ONNX_BOUNDED_TENSOR,
  ONNX_LABELS,
  ONNX_NIBBLES, // int4 or uint4, as int8 or uint8 codes or still packed
  ONNX_SEQUENCE,
  ONNX_ROWS,     // a sequence whose length varies: its one element holds them all, along axis 0
  ONNX_APPENDED, // one that a loop appends to, within its body: the elements are this trip's
  ONNX_EMPTY_OPTIONAL
} OnnxKind;

typedef struct Bounded Bounded;

// What the bytes of a 4-bit tensor hold: two codes each in row-major order, the low half first.
typedef struct {
  DType type; // int8 or uint8, which the codes unpack to
  Shape shape;
} Packing;

// Never changed once made.
typedef struct OnnxValue {
  OnnxKind kind;
  Value *tensor; // a bounded one at its upper bound, or the labels' positions; otherwise NULL
  // A bool scalar, for a tensor that a branch may have left unset (see ops/onnx/control.c);
  // otherwise NULL.
  Value *is_set;
  struct {
    Value *count;
    int axis;
    Bounded *later; // what it takes to measure it, once something reads it
  } bound;
  Words labels;
  const Packing *packing;  // where the tensor of ONNX_NIBBLES is the file's bytes; otherwise NULL
  Values elements;         // a sequence's
  const char *appended_to; // the loop's parameter
  int *filled; // how much of the storage of `elements` some sequence uses, if it may grow
} OnnxValue;

typedef VECTOR(const OnnxValue *) OnnxValues;

const OnnxValue *onnx_tensor(Context *cx, Value *tensor);
const OnnxValue *onnx_labels(Context *cx, Value *positions, Words labels);
const OnnxValue *onnx_nibbles(Context *cx, Value *tensor, const Packing *packing_or_null);
const OnnxValue *onnx_sequence(Context *cx, Values elements);
const OnnxValue *onnx_rows(Context *cx, Value *rows);
// In amortised constant time.
const OnnxValue *onnx_sequence_append(Context *cx, const OnnxValue *sequence, Value *element);
const char *onnx_value_text(Context *cx, const OnnxValue *value); // "float32 [2,3]"

// A bounded tensor cut to its measured size, or else `value`. From sizes/measure.c.
const OnnxValue *onnx_value_exact(const OnnxValue *value);

// These fail on a value of another kind, calling it `name`.
Value *expect_tensor(Context *cx, const OnnxValue *value, const char *name);
Values expect_sequence(Context *cx, const OnnxValue *value, const char *name);

bool tensors_alike(const Value *a, const Value *b); // in type and shape
bool tensors_stack(Values tensors);                 // there are some, all alike
bool onnx_values_alike(const OnnxValue *a, const OnnxValue *b);
bool onnx_value_is_constant(const OnnxValue *value);

// Only tensors pass in and out of regions. Flattening appends a value's to `tensors`, and
// rebuilding makes a value like it from those at the front of `tensors`.
void onnx_value_flatten(Context *cx, const OnnxValue *value, Values *tensors);
const OnnxValue *onnx_value_rebuild(Context *cx, const OnnxValue *like, Values *tensors);
