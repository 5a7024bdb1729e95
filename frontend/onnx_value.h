// What an ONNX name stands for while importing. The Graph has only tensors of static shape, so
// sequences and optionals exist here alone, and dissolve into the tensors that they hold.
#pragma once

#include "ir/graph.h"

// An optional that holds something is that thing itself.
typedef enum { ITEM_TENSOR, ITEM_BOUNDED, ITEM_SEQUENCE, ITEM_EMPTY_OPTIONAL } ItemKind;

// Never changed once made.
typedef struct Item {
  ItemKind kind;
  Value *value; // a tensor, or a bounded one at its upper bound
  // A bool scalar, for a tensor that a branch may have left unset (see control.c); otherwise NULL.
  Value *is_set;
  struct {
    Value *extent;
    int axis;
    const char *place; // of the node that made it
  } bound;
  Values elements; // a sequence's
  int *filled;     // how much of the storage of `elements` some sequence uses, if it may grow
} Item;

typedef VECTOR(const Item *) Items;

const Item *item_of_tensor(Context *cx, Value *value);
const Item *item_of_sequence(Context *cx, Values elements);
const Item *item_append(Context *cx, const Item *sequence, Value *element); // in amortised O(1)
const char *item_text(Context *cx, const Item *item);                       // "float32 [2,3]"

// These fail on an item of another kind, calling it `name`.
Value *item_tensor(Context *cx, const Item *item, const char *name);
Values item_sequence(Context *cx, const Item *item, const char *name);

bool values_alike(const Value *a, const Value *b); // in type and shape
bool items_alike(const Item *a, const Item *b);
bool item_is_constant(const Item *item);

// For passing items in and out of regions: the tensors in an item are appended to `values`, and an
// item like it takes its tensors from the front of `values`.
void item_flatten(Context *cx, const Item *item, Values *values);
const Item *item_rebuild(Context *cx, const Item *like, Values *values);
