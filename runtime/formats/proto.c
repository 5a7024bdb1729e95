// ONNX's TensorProto, read in place from Protocol Buffers' wire format: a list of fields, each a
// key (its number and wire type) and then a value.
#include "runtime/formats/tensor_file.h"

#include <inttypes.h>

enum {
  FIELD_DIMS = 1,
  FIELD_DATA_TYPE = 2,
  FIELD_FLOAT_DATA = 4,
  FIELD_INT32_DATA = 5,
  FIELD_INT64_DATA = 7,
  FIELD_RAW_DATA = 9,
  FIELD_DOUBLE_DATA = 10,
  FIELD_UINT64_DATA = 11,
  FIELD_DATA_LOCATION = 14,
};

enum { WIRE_VARINT = 0, WIRE_FIXED64 = 1, WIRE_BYTES = 2, WIRE_FIXED32 = 5 };

typedef struct {
  uint64_t number;
  int wire;
  uint64_t value; // the length, for WIRE_BYTES
  const unsigned char *bytes;
} Field;

// Leaves `at` alone when it fails.
static bool read_number(const unsigned char **at, const unsigned char *end, int wire,
                        uint64_t *out) {
  if (wire == WIRE_FIXED32 || wire == WIRE_FIXED64) {
    AcType type = wire == WIRE_FIXED32 ? ARENAC_UINT32 : ARENAC_UINT64;
    if (end - *at < ac_type_size(type)) return false;
    *out = ac_bits_load(type, *at, 0);
    *at += ac_type_size(type);
    return true;
  }
  *out = 0;
  for (int i = 0; i < 10 && i < end - *at; i++) {
    *out |= (uint64_t)((*at)[i] & 0x7f) << (7 * i);
    if ((*at)[i] < 0x80) {
      *at += i + 1;
      return true;
    }
  }
  return false;
}

static bool read_field(AcProtoCursor *cursor, Field *out) {
  const unsigned char *at = cursor->at;
  uint64_t key;
  if (!read_number(&at, cursor->end, WIRE_VARINT, &key)) return false;
  *out = (Field){.number = key >> 3, .wire = (int)(key & 7)};
  if (out->wire > WIRE_BYTES && out->wire != WIRE_FIXED32) return false;
  if (!read_number(&at, cursor->end, out->wire, &out->value)) return false;
  if (out->wire == WIRE_BYTES && out->value > (uint64_t)(cursor->end - at)) return false;
  out->bytes = at;
  cursor->at = out->wire == WIRE_BYTES ? at + out->value : at;
  return true;
}

// A repeated field may come packed, or one element at a time, or as any mixture of the two.
bool ac_proto_next(AcProtoCursor *cursor, int field, uint64_t *out_bits) {
  int wire = field == FIELD_FLOAT_DATA    ? WIRE_FIXED32
             : field == FIELD_DOUBLE_DATA ? WIRE_FIXED64
                                          : WIRE_VARINT;
  for (;;) {
    if (cursor->packed_end && cursor->at < cursor->packed_end)
      return read_number(&cursor->at, cursor->packed_end, wire, out_bits);
    Field next;
    if (!read_field(cursor, &next)) return false;
    if (next.number != (uint64_t)field) continue;
    if (next.wire == wire) {
      *out_bits = next.value;
      return true;
    }
    if (next.wire == WIRE_BYTES) {
      cursor->packed_end = cursor->at;
      cursor->at = next.bytes;
    }
  }
}

static int field_for(AcType type) {
  switch (type) {
  case ARENAC_FLOAT32: return FIELD_FLOAT_DATA;
  case ARENAC_FLOAT64: return FIELD_DOUBLE_DATA;
  case ARENAC_INT64: return FIELD_INT64_DATA;
  case ARENAC_UINT32:
  case ARENAC_UINT64: return FIELD_UINT64_DATA;
  default: return FIELD_INT32_DATA;
  }
}

static bool read_shape(AcProtoCursor cursor, AcShape *out) {
  for (uint64_t dim; ac_proto_next(&cursor, FIELD_DIMS, &dim);) {
    if (out->rank == AC_MAX_RANK) return false;
    out->dims[out->rank++] = (int64_t)dim;
  }
  return cursor.at == cursor.end && ac_shape_count(out) != AC_NONE;
}

static int64_t count_elements(AcProtoCursor cursor, int field) {
  int64_t count = 0;
  for (uint64_t bits; ac_proto_next(&cursor, field, &bits);) count++;
  return count;
}

bool ac_proto_parse(const unsigned char *bytes, size_t size, AcStoredTensor *out, AcError *error) {
  const AcProtoCursor message = {bytes, bytes + size};
  AcProtoCursor cursor = message;
  Field raw = {0};
  int64_t type = 0;
  bool external = false;
  for (Field field; read_field(&cursor, &field);) {
    if (field.number == FIELD_RAW_DATA && field.wire == WIRE_BYTES) raw = field;
    if (field.number == FIELD_DATA_TYPE && field.wire == WIRE_VARINT) type = (int64_t)field.value;
    if (field.number == FIELD_DATA_LOCATION) external = field.value != 0;
  }
  *out = (AcStoredTensor){.bytes = bytes, .size = size};
  if (cursor.at != cursor.end || !type || !read_shape(message, &out->shape))
    return ac_error(error, "this is not an ONNX tensor, or it is cut short");
  if (!ac_type_info(type)) return ac_error(error, "ONNX's type %" PRId64 " is not supported", type);
  if (external) return ac_error(error, "the tensor keeps its elements in another file");

  out->type = (AcType)type;
  int64_t needed = ac_shape_count(&out->shape), held;
  if (raw.value) {
    out->bytes = raw.bytes;
    out->size = raw.value;
    needed *= ac_type_size(out->type);
    held = (int64_t)raw.value;
  } else {
    out->field = field_for(out->type);
    held = count_elements(message, out->field);
  }
  return held == needed || ac_error(error, "%s%s takes %" PRId64 " %s, and the file holds %" PRId64,
                                    ac_type_name(out->type), ac_shape_text(&out->shape).chars,
                                    needed, out->field ? "elements" : "bytes", held);
}
