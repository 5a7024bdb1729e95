// Tensors of all kinds, labels, sequences and empty optionals, as the importer sees them.
#include "frontend/onnx_value.h"

#include "frontend/operator.h"

#include <string.h>

static const OnnxValue *onnx_value_new(Context *cx, OnnxValue value) {
  return pool_copy(cx, &value, 1, sizeof value);
}

const OnnxValue *onnx_tensor(Context *cx, Value *tensor) {
  return onnx_value_new(cx, (OnnxValue){ONNX_TENSOR, tensor});
}

const OnnxValue *onnx_labels(Context *cx, Value *positions, Words labels) {
  return onnx_value_new(cx, (OnnxValue){ONNX_LABELS, positions, .labels = labels});
}

const OnnxValue *onnx_nibbles(Context *cx, Value *tensor, const Packing *packing_or_null) {
  return onnx_value_new(cx, (OnnxValue){ONNX_NIBBLES, tensor, .packing = packing_or_null});
}

const OnnxValue *onnx_sequence(Context *cx, Values elements) {
  return onnx_value_new(cx, (OnnxValue){ONNX_SEQUENCE, .elements = elements});
}

const OnnxValue *onnx_rows(Context *cx, Value *rows) {
  OnnxValue sequence = {ONNX_ROWS};
  PUSH(cx, &sequence.elements, rows);
  return onnx_value_new(cx, sequence);
}

// A loop that appends makes a sequence on each trip. They share one array, as prefixes of it.
const OnnxValue *onnx_sequence_append(Context *cx, const OnnxValue *sequence, Value *element) {
  OnnxValue longer = *sequence;
  Values *elements = &longer.elements;
  if (!longer.filled || *longer.filled != elements->count ||
      elements->count == elements->capacity) {
    elements->capacity = 2 * elements->count + 4;
    elements->items = NEW_ARRAY(cx, Value *, elements->capacity);
    if (elements->count)
      memcpy(elements->items, sequence->elements.items, (size_t)elements->count * sizeof(Value *));
    longer.filled = NEW(cx, int);
  }
  elements->items[elements->count++] = element;
  *longer.filled = elements->count;
  return onnx_value_new(cx, longer);
}

static const char *tensor_text(Context *cx, const Value *value) {
  return pool_format(cx, "%s %s", dtype_name(value->type), shape_text(cx, value->shape));
}

static const char *nibbles_text(Context *cx, const OnnxValue *value) {
  const Packing codes =
      value->packing ? *value->packing : (Packing){value->tensor->type, value->tensor->shape};
  return pool_format(cx, "%s %s", codes.type == TYPE_I8 ? "int4" : "uint4",
                     shape_text(cx, codes.shape));
}

const char *onnx_value_text(Context *cx, const OnnxValue *value) {
  switch (value->kind) {
  case ONNX_TENSOR: return tensor_text(cx, value->tensor);
  case ONNX_BOUNDED_TENSOR: return pool_format(cx, "at most %s", tensor_text(cx, value->tensor));
  case ONNX_LABELS: return pool_format(cx, "string %s", shape_text(cx, value->tensor->shape));
  case ONNX_NIBBLES: return nibbles_text(cx, value);
  case ONNX_SEQUENCE: return pool_format(cx, "a sequence of length %d", value->elements.count);
  case ONNX_ROWS:
    return pool_format(cx, "a sequence of length %s",
                       extent_text(cx, value->elements.items[0]->shape.dims[0]));
  case ONNX_APPENDED: return "a sequence that grows with each trip";
  default: return "an empty optional";
  }
}

Value *expect_tensor(Context *cx, const OnnxValue *value, const char *name) {
  value = onnx_value_exact(value);
  if (value->kind == ONNX_LABELS)
    fail(cx,
         "'%s' holds strings, which can only be picked for an output of the model; " STRINGS_ADVICE,
         quote_for_terminal(cx, name));
  if (value->kind == ONNX_NIBBLES)
    fail(cx, "'%s' is %s; " NIBBLES_ADVICE, quote_for_terminal(cx, name), nibbles_text(cx, value));
  if (value->kind != ONNX_TENSOR)
    fail(cx, "'%s' is %s, where a tensor is needed", quote_for_terminal(cx, name),
         onnx_value_text(cx, value));
  return value->tensor;
}

Values expect_sequence(Context *cx, const OnnxValue *value, const char *name) {
  if (value->kind == ONNX_ROWS || value->kind == ONNX_APPENDED)
    fail(cx, "'%s' is %s, where one of a fixed length is needed", quote_for_terminal(cx, name),
         onnx_value_text(cx, value));
  if (value->kind != ONNX_SEQUENCE)
    fail(cx, "'%s' is %s, where a sequence is needed", quote_for_terminal(cx, name),
         onnx_value_text(cx, value));
  return value->elements;
}

static Values tensors_in(const OnnxValue *value) {
  return value->tensor ? (Values){(Value **)&value->tensor, 1, 0} : value->elements;
}

bool tensors_alike(const Value *a, const Value *b) {
  return a->type == b->type && shape_equal(a->shape, b->shape);
}

bool tensors_stack(Values tensors) {
  for (int i = 1; i < tensors.count; i++)
    if (!tensors_alike(tensors.items[0], tensors.items[i])) return false;
  return tensors.count > 0;
}

bool onnx_values_alike(const OnnxValue *a, const OnnxValue *b) {
  a = onnx_value_exact(a), b = onnx_value_exact(b);
  Values left = tensors_in(a), right = tensors_in(b);
  if (a->kind != b->kind || a->appended_to != b->appended_to || left.count != right.count)
    return false;
  for (int i = 0; i < left.count; i++)
    if (!tensors_alike(left.items[i], right.items[i])) return false;
  return true;
}

bool onnx_value_is_constant(const OnnxValue *value) {
  Values tensors = tensors_in(value);
  for (int i = 0; i < tensors.count; i++)
    if (!tensors.items[i]->constant) return false;
  return true;
}

void onnx_value_flatten(Context *cx, const OnnxValue *value, Values *tensors) {
  value = onnx_value_exact(value);
  if (value->tensor) expect_tensor(cx, value, value_name(value->tensor));
  Values own = tensors_in(value);
  for (int i = 0; i < own.count; i++) PUSH(cx, tensors, own.items[i]);
}

const OnnxValue *onnx_value_rebuild(Context *cx, const OnnxValue *like, Values *tensors) {
  int count = tensors_in(like).count;
  if (count == 0) return like;
  Values own = {pool_copy(cx, tensors->items, count, sizeof(Value *)), count, 0};
  *tensors = (Values){tensors->items + count, tensors->count - count, 0};
  if (like->tensor) return onnx_tensor(cx, own.items[0]);
  return onnx_value_new(cx,
                        (OnnxValue){like->kind, .elements = own, .appended_to = like->appended_to});
}
