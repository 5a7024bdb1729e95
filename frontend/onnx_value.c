// Tensors, bounded tensors, sequences and empty optionals, as the importer sees them.
#include "frontend/onnx_value.h"

#include <string.h>

static const Item *item_new(Context *cx, Item item) { return pool_copy(cx, &item, 1, sizeof item); }

const Item *item_of_tensor(Context *cx, Value *value) {
  return item_new(cx, (Item){ITEM_TENSOR, value});
}

const Item *item_of_sequence(Context *cx, Values elements) {
  return item_new(cx, (Item){ITEM_SEQUENCE, .elements = elements});
}

// A loop that appends makes a sequence on each trip. They share one array, as prefixes of it.
const Item *item_append(Context *cx, const Item *sequence, Value *element) {
  Item longer = *sequence;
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
  return item_new(cx, longer);
}

static const char *value_text(Context *cx, const Value *value) {
  return pool_format(cx, "%s %s", dtype_name(value->type), shape_text(cx, value->shape));
}

const char *item_text(Context *cx, const Item *item) {
  switch (item->kind) {
  case ITEM_TENSOR: return value_text(cx, item->value);
  case ITEM_BOUNDED: return pool_format(cx, "at most %s", value_text(cx, item->value));
  case ITEM_SEQUENCE: return pool_format(cx, "a sequence of length %d", item->elements.count);
  default: return "an empty optional";
  }
}

Value *item_tensor(Context *cx, const Item *item, const char *name) {
  if (item->kind == ITEM_BOUNDED)
    fail(cx, "the size of '%s' depends on the data at %s, so it can only be an output of the model",
         quote_for_terminal(cx, name), item->bound.place);
  if (item->kind != ITEM_TENSOR)
    fail(cx, "'%s' is %s, where a tensor is needed", quote_for_terminal(cx, name),
         item_text(cx, item));
  return item->value;
}

Values item_sequence(Context *cx, const Item *item, const char *name) {
  if (item->kind != ITEM_SEQUENCE)
    fail(cx, "'%s' is %s, where a sequence is needed", quote_for_terminal(cx, name),
         item_text(cx, item));
  return item->elements;
}

static Values item_values(const Item *item) {
  return item->value ? (Values){(Value **)&item->value, 1, 0} : item->elements;
}

bool values_alike(const Value *a, const Value *b) {
  return a->type == b->type && shape_equal(a->shape, b->shape);
}

bool items_alike(const Item *a, const Item *b) {
  Values left = item_values(a), right = item_values(b);
  if (a->kind != b->kind || left.count != right.count) return false;
  for (int i = 0; i < left.count; i++)
    if (!values_alike(left.items[i], right.items[i])) return false;
  return true;
}

bool item_is_constant(const Item *item) {
  Values values = item_values(item);
  for (int i = 0; i < values.count; i++)
    if (!values.items[i]->constant) return false;
  return true;
}

void item_flatten(Context *cx, const Item *item, Values *values) {
  if (item->kind == ITEM_BOUNDED) item_tensor(cx, item, value_name(item->value));
  Values own = item_values(item);
  for (int i = 0; i < own.count; i++) PUSH(cx, values, own.items[i]);
}

const Item *item_rebuild(Context *cx, const Item *like, Values *values) {
  int count = item_values(like).count;
  if (count == 0) return like;
  Values own = {pool_copy(cx, values->items, count, sizeof(Value *)), count, 0};
  *values = (Values){values->items + count, values->count - count, 0};
  return like->value ? item_of_tensor(cx, own.items[0]) : item_of_sequence(cx, own);
}
