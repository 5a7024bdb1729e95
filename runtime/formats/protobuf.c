// Numbers and fields of Protocol Buffers' wire format.
#include "runtime/formats/protobuf.h"

#include <string.h>

enum { MAX_VARINT_BYTES = 10 };

AcWireStatus ac_wire_number(const unsigned char **at, const unsigned char *end, int wire,
                            uint64_t *out) {
  *out = 0;
  if (wire == AC_WIRE_FIXED32 || wire == AC_WIRE_FIXED64) {
    int size = wire == AC_WIRE_FIXED32 ? 4 : 8;
    if (end - *at < size) return AC_WIRE_CUT_SHORT;
    memcpy(out, *at, (size_t)size);
    *at += size;
    return AC_WIRE_OK;
  }
  if (wire != AC_WIRE_VARINT && wire != AC_WIRE_DELIMITED) return AC_WIRE_MALFORMED;
  for (int i = 0; i < MAX_VARINT_BYTES; i++) {
    if (i == end - *at) return AC_WIRE_CUT_SHORT;
    *out |= (uint64_t)((*at)[i] & 0x7f) << (7 * i);
    if ((*at)[i] < 0x80) {
      *at += i + 1;
      return AC_WIRE_OK;
    }
  }
  return AC_WIRE_MALFORMED;
}

AcWireStatus ac_wire_field(const unsigned char **at, const unsigned char *end, AcWireField *out) {
  const unsigned char *next = *at;
  uint64_t key;
  *out = (AcWireField){0};
  AcWireStatus status = ac_wire_number(&next, end, AC_WIRE_VARINT, &key);
  if (status != AC_WIRE_OK) return status;
  if (key >> 3 == 0 || key > UINT32_MAX) return AC_WIRE_MALFORMED;

  *out = (AcWireField){.number = (uint32_t)(key >> 3), .wire = (int)(key & 7), .bytes = next};
  status = ac_wire_number(&next, end, out->wire, &out->value);
  if (status != AC_WIRE_OK) return status;
  if (out->wire == AC_WIRE_DELIMITED) {
    if (out->value > (uint64_t)(end - next)) return AC_WIRE_CUT_SHORT;
    out->bytes = next;
    next += out->value;
  }
  out->size = (size_t)(next - out->bytes);
  *at = next;
  return AC_WIRE_OK;
}
