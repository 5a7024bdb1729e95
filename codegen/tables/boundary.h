// A model as its caller sees it: the tensors that go in and out or are carried, and the sizes of
// the memories. The public header and the host's tables are both written from this.
#pragma once

#include "ir/plan.h"

typedef struct {
  const char *name;
  const Value *value;
  int port;       // a parameter of the graph's body, or a result for an output or a state
  int64_t offset; // of a state, within the states' memory
  int extent;     // the output that says how much of `extent_axis` is filled, or -1
  int extent_axis;
  Shape ceilings; // the most that its extents can be, by the dimensions alone
  Shape largest;  // its ceilings at the largest dimensions
  const GraphState *state;
  int64_t initial_offset; // of a state that has an initial value: from the first weight
} PublicTensor;

typedef struct {
  const char *noun; // "input"
  VECTOR(PublicTensor) tensors;
} TensorList;

// A member of arenac_description.
typedef struct {
  const char *member;
  int64_t value;
  const char *meaning; // or NULL
} Figure;

enum { LIST_INPUTS, LIST_OUTPUTS, LIST_STATES, LIST_COUNT };

typedef struct {
  TensorList lists[LIST_COUNT];
  int own_output_count; // those before the extents
  int64_t initial_bytes;
  VECTOR(Figure) figures;
} Boundary;

Boundary boundary_of(const Plan *plan);
// The shape as an array's initialiser without its braces: "1, 3", and "1" for a scalar.
// It must be fixed.
const char *boundary_dims(Context *cx, const Shape *shape);
const char *role_constant(StateRole role); // "ARENAC_WEIGHT"
// "ARENAC_FLOAT32" of "ARENAC" and "float32".
const char *constant_name(Context *cx, const char *prefix, const char *name);
