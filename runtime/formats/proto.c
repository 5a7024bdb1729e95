// ONNX's TensorProto, read in place. Its elements are raw bytes, or the numbers of a repeated field
// that depends on their type.
#include "runtime/formats/protobuf.h"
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

static bool read_field(AcProtoCursor *cursor, AcWireField *out) {
  return ac_wire_field(&cursor->at, cursor->end, out) == AC_WIRE_OK;
}

static int wire_of(int field) {
  if (field == FIELD_FLOAT_DATA) return AC_WIRE_FIXED32;
  return field == FIELD_DOUBLE_DATA ? AC_WIRE_FIXED64 : AC_WIRE_VARINT;
}

// A repeated field may come packed, or one element at a time, or as any mixture of the two.
bool ac_proto_next(AcProtoCursor *cursor, int field, uint64_t *out_bits) {
  int wire = wire_of(field);
  for (;;) {
    if (cursor->packed_end && cursor->at < cursor->packed_end)
      return ac_wire_number(&cursor->at, cursor->packed_end, wire, out_bits) == AC_WIRE_OK;
    AcWireField next;
    if (!read_field(cursor, &next)) return false;
    if (next.number != (uint32_t)field) continue;
    if (next.wire == wire) {
      *out_bits = next.value;
      return true;
    }
    if (next.wire == AC_WIRE_DELIMITED) {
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

// Floats that are packed in a single run are as good as raw bytes.
static bool find_only_run(AcProtoCursor cursor, int field, AcWireField *out) {
  int runs = 0;
  for (AcWireField next; runs < 2 && read_field(&cursor, &next);) {
    if (next.number != (uint32_t)field) continue;
    *out = next;
    runs++;
  }
  return runs == 1 && out->wire == AC_WIRE_DELIMITED && wire_of(field) != AC_WIRE_VARINT;
}

static bool find_elements(AcProtoCursor message, AcWireField raw, AcStoredTensor *out,
                          AcError *error) {
  int field = field_for(out->type);
  if (raw.size || find_only_run(message, field, &raw)) {
    out->bytes = raw.bytes;
    out->size = raw.size;
    return ac_stored_check_size(out, error);
  }
  out->field = field;
  int64_t needed = ac_shape_count(&out->shape), held = count_elements(message, field);
  return held == needed ||
         ac_error(error, "%s%s takes %" PRId64 " elements, and the file holds %" PRId64,
                  ac_type_name(out->type), ac_shape_text(&out->shape).chars, needed, held);
}

bool ac_proto_parse(const unsigned char *bytes, size_t size, AcStoredTensor *out, AcError *error) {
  const AcProtoCursor message = {bytes, bytes + size};
  AcProtoCursor cursor = message;
  AcWireField raw = {0};
  int64_t type = 0;
  bool external = false;
  for (AcWireField field; read_field(&cursor, &field);) {
    if (field.number == FIELD_RAW_DATA && field.wire == AC_WIRE_DELIMITED) raw = field;
    if (field.number == FIELD_DATA_TYPE && field.wire == AC_WIRE_VARINT)
      type = (int64_t)field.value;
    if (field.number == FIELD_DATA_LOCATION) external = field.value != 0;
  }
  *out = (AcStoredTensor){.bytes = bytes, .size = size};
  if (cursor.at != cursor.end || !type || !read_shape(message, &out->shape))
    return ac_error(error, "this is not an ONNX tensor, or it is cut short");
  if (!ac_type_info(type)) return ac_error(error, "ONNX's type %" PRId64 " is not supported", type);
  if (external) return ac_error(error, "the tensor keeps its elements in another file");
  out->type = (AcType)type;
  return find_elements(message, raw, out, error);
}
