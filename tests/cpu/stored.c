#include "tests/cpu/stored.h"

#include "runtime/abi/scalar.h"

enum { GUARD = 0xa5 };

static int64_t size_of(arenac_element_type type) {
  if (type == ARENAC_FLOAT32 || type == ARENAC_INT32) return 4;
  return type == ARENAC_FLOAT16 || type == ARENAC_BFLOAT16 ? 2 : 1;
}

static void *element_of(const Stored *stored, const int64_t *index) {
  const int64_t offset = array_at(&stored->values, index) - stored->values.data;
  return stored->data + offset * size_of(stored->type);
}

uint8_t *bytes_blank(Trial *t, int64_t count) {
  const Array room = array_blank(t, DIMS(ac_ceil_div(count, 4)), ROW_MAJOR);
  return memset((uint8_t *)(room.data + room.dims[0]) - count, 0, (size_t)count);
}

Array array_fill_between(Trial *t, Array array, int64_t low, int64_t high) {
  EACH_INDEX(i, array.dims) * array_at(&array, i) = (float)draw(t, low, high);
  return array;
}

Stored store_nothing(Trial *t, Array layout, arenac_element_type type) {
  int64_t span = 1;
  for (int axis = 0; axis < ARRAY_RANK; axis++)
    span += (layout.dims[axis] - 1) * layout.strides[axis];
  const int64_t bytes = span * size_of(type);
  return (Stored){layout, type, memset(bytes_blank(t, bytes), GUARD, (size_t)bytes), bytes};
}

static double value_of(const void *element, arenac_element_type type) {
  switch (type) {
  case ARENAC_FLOAT32: return *(const float *)element;
  case ARENAC_FLOAT16: return ac_from_f16(*(const uint16_t *)element);
  case ARENAC_BFLOAT16: return ac_from_bf16(*(const uint16_t *)element);
  case ARENAC_INT32: return *(const int32_t *)element;
  case ARENAC_INT8: return *(const int8_t *)element;
  default: return *(const uint8_t *)element;
  }
}

Stored store(Trial *t, Array values, arenac_element_type type) {
  const Stored stored = store_nothing(t, values, type);
  EACH_INDEX(i, values.dims) {
    float *value = array_at(&values, i);
    void *element = element_of(&stored, i);
    switch (type) {
    case ARENAC_FLOAT32: *(float *)element = *value; break;
    case ARENAC_FLOAT16: *(uint16_t *)element = ac_to_f16(*value); break;
    case ARENAC_BFLOAT16: *(uint16_t *)element = ac_to_bf16(*value); break;
    case ARENAC_INT32: *(int32_t *)element = (int32_t)*value; break;
    default: *(uint8_t *)element = (uint8_t)(int32_t)*value;
    }
    *value = (float)value_of(element, type);
  }
  return stored;
}

double stored_take(Stored *result, const int64_t *index) {
  void *element = element_of(result, index);
  const double value = value_of(element, result->type);
  memset(element, GUARD, (size_t)size_of(result->type));
  return value;
}

void expect_only_guards(Trial *t, const Stored *result) {
  for (int64_t i = 0; i < result->bytes; i++)
    if (result->data[i] != GUARD) fail_trial(t, "a write between a result's elements");
}
