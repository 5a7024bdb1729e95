// Protocol Buffers' wire format, read in place. A message is a list of fields, each a key (its
// number and wire type) and then a value.
#pragma once

#include <stddef.h>
#include <stdint.h>

enum { AC_WIRE_VARINT = 0, AC_WIRE_FIXED64 = 1, AC_WIRE_DELIMITED = 2, AC_WIRE_FIXED32 = 5 };

typedef enum { AC_WIRE_OK, AC_WIRE_CUT_SHORT, AC_WIRE_MALFORMED } AcWireStatus;

typedef struct {
  uint32_t number; // 0 if not even the key could be read
  int wire;
  uint64_t value;             // the length, for a delimited one
  const unsigned char *bytes; // of the value, without its length
  size_t size;
} AcWireField;

// Both move `at` past what they have read, and leave it alone when they fail.
AcWireStatus ac_wire_number(const unsigned char **at, const unsigned char *end, int wire,
                            uint64_t *out);
AcWireStatus ac_wire_field(const unsigned char **at, const unsigned char *end, AcWireField *out);
