// Mutates a model field by field. Changing bytes mostly breaks the lengths around them and stops at
// the wire format; this changes a number, a name or a list and packs the model again, so that the
// fuzzer reaches the operators.
#include "frontend/wire.h"
#include "runtime/formats/element.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t max_size);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t max_size, unsigned seed);

// One element of one field.
typedef struct {
  const ProtobufCFieldDescriptor *field;
  char *message;
  char *address;
} Spot;

typedef struct {
  Context *cx;
  unsigned seed;
  VECTOR(Spot) spots;
} Mutator;

static int below(Mutator *mutator, int limit) { return rand_r(&mutator->seed) % limit; }

static size_t element_size(const ProtobufCFieldDescriptor *field) {
  switch (field->type) {
  case PROTOBUF_C_TYPE_BYTES: return sizeof(ProtobufCBinaryData);
  case PROTOBUF_C_TYPE_STRING:
  case PROTOBUF_C_TYPE_MESSAGE: return sizeof(void *);
  case PROTOBUF_C_TYPE_INT64:
  case PROTOBUF_C_TYPE_UINT64:
  case PROTOBUF_C_TYPE_DOUBLE: return 8;
  default: return 4;
  }
}

static size_t count_of(const ProtobufCFieldDescriptor *field, const char *message) {
  const void *quantifier = message + field->quantifier_offset;
  if (field->label == PROTOBUF_C_LABEL_REPEATED) return *(const size_t *)quantifier;
  if (field->flags & PROTOBUF_C_FIELD_FLAG_ONEOF) return *(const uint32_t *)quantifier == field->id;
  if (field->quantifier_offset) return *(const protobuf_c_boolean *)quantifier;
  return *(void *const *)(message + field->offset) != NULL;
}

static void collect_spots(Mutator *mutator, ProtobufCMessage *message) {
  for (unsigned i = 0; i < message->descriptor->n_fields; i++) {
    const ProtobufCFieldDescriptor *field = &message->descriptor->fields[i];
    char *first = (char *)message + field->offset;
    if (field->label == PROTOBUF_C_LABEL_REPEATED) first = *(char **)first;
    for (size_t k = 0; k < count_of(field, (char *)message); k++) {
      Spot spot = {field, (char *)message, first + k * element_size(field)};
      PUSH(mutator->cx, &mutator->spots, spot);
      if (field->type == PROTOBUF_C_TYPE_MESSAGE) collect_spots(mutator, *(void **)spot.address);
    }
  }
}

static int64_t awkward_integer(Mutator *mutator) {
  static const int64_t edges[] = {INT64_MIN, INT64_MIN + 1, INT64_MAX, INT64_MAX - 1,   INT32_MIN,
                                  INT32_MAX, 1LL << 32,     1LL << 62, (1LL << 32) + 1, 1000};
  if (below(mutator, 4) == 0) return edges[below(mutator, COUNT_OF(edges))];
  return below(mutator, 2) ? below(mutator, 7) - 2 : below(mutator, 27);
}

static float awkward_float(Mutator *mutator) {
  static const float edges[] = {0, -1, 0.5f, 3, 1e30f, -1e30f, 1e-30f, INFINITY, -INFINITY, NAN};
  return edges[below(mutator, COUNT_OF(edges))];
}

// Takes raw data for either int64 or float32.
static void change_bytes(Mutator *mutator, const ProtobufCBinaryData *bytes) {
  int64_t integer = awkward_integer(mutator);
  float number = awkward_float(mutator);
  size_t size = below(mutator, 2) ? sizeof integer : sizeof number;
  if (bytes->len < size) return;
  memcpy(bytes->data + size * (size_t)below(mutator, (int)(bytes->len / size)),
         size == sizeof integer ? (void *)&integer : (void *)&number, size);
}

// Strings are changed by libFuzzer, which learns operators and modes from the comparisons it sees.
static void change_string(Mutator *mutator, char **string) {
  enum { LONGEST = 40 };
  Spot other = mutator->spots.items[below(mutator, mutator->spots.count)];
  if (other.field->type == PROTOBUF_C_TYPE_STRING) {
    *string = *(char **)other.address;
    return;
  }
  char *changed = NEW_ARRAY(mutator->cx, char, LONGEST + 1);
  strncpy(changed, *string, LONGEST);
  changed[below(mutator, 4) ? LLVMFuzzerMutate((uint8_t *)changed, strlen(changed), LONGEST) : 0] =
      0;
  *string = changed;
}

// Removes the element from its list, or repeats it at the end.
static void resize_list(Mutator *mutator, Spot spot) {
  size_t *count = (size_t *)(spot.message + spot.field->quantifier_offset);
  char **list = (char **)(spot.message + spot.field->offset);
  size_t size = element_size(spot.field), used = *count * size;
  if (below(mutator, 2)) {
    memmove(spot.address, spot.address + size, (size_t)(*list + used - spot.address) - size);
    --*count;
    return;
  }
  char *longer = pool_alloc(mutator->cx, (int64_t)++ * count, size);
  memcpy(longer + used, spot.address, size);
  *list = memcpy(longer, *list, used);
}

static void change(Mutator *mutator, Spot spot) {
  ProtobufCType type = spot.field->type;
  if (spot.field->label == PROTOBUF_C_LABEL_REPEATED &&
      (type == PROTOBUF_C_TYPE_MESSAGE || below(mutator, 3) == 0))
    resize_list(mutator, spot);
  else if (type == PROTOBUF_C_TYPE_INT64)
    *(int64_t *)spot.address = awkward_integer(mutator);
  else if (type == PROTOBUF_C_TYPE_INT32)
    *(int32_t *)spot.address = below(mutator, AC_TYPE_LIMIT);
  else if (type == PROTOBUF_C_TYPE_FLOAT)
    *(float *)spot.address = awkward_float(mutator);
  else if (type == PROTOBUF_C_TYPE_STRING)
    change_string(mutator, (char **)spot.address);
  else if (type == PROTOBUF_C_TYPE_BYTES)
    change_bytes(mutator, (ProtobufCBinaryData *)spot.address);
}

static void *allocate(void *cx, size_t size) { return pool_alloc(cx, 1, size); }
static void leave_to_the_pool(void *cx, void *memory) { (void)cx, (void)memory; }

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t max_size, unsigned seed) {
  Mutator mutator = {context_create(), seed};
  ProtobufCAllocator allocator = {allocate, leave_to_the_pool, mutator.cx};
  ModelProto *model = below(&mutator, 8) ? onnx__model_proto__unpack(&allocator, size, data) : NULL;
  if (model) collect_spots(&mutator, &model->base);
  if (mutator.spots.count)
    change(&mutator, mutator.spots.items[below(&mutator, mutator.spots.count)]);
  bool fits = mutator.spots.count && onnx__model_proto__get_packed_size(model) <= max_size;
  size = fits ? onnx__model_proto__pack(model, data) : LLVMFuzzerMutate(data, size, max_size);
  context_destroy(mutator.cx);
  return size;
}
