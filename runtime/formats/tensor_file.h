// Tensors in files: NumPy's .npy and ONNX's .pb, for the compiler and the executable alike. Reading
// has two stages, so that elements go from the mapped file straight to where they are needed:
// parsing finds them, and decoding copies them.
#pragma once

#include "runtime/formats/element.h"
#include "runtime/formats/mapping.h"

// It points into the file's bytes. Parsing has checked that they hold exactly its elements.
typedef struct {
  AcType type;
  AcShape shape;
  const unsigned char *bytes; // the elements, or the whole message if they lie in `field`
  size_t size;
  int field; // the repeated field of a TensorProto that holds them, or 0
  bool big_endian, fortran_order;
  const AcMapping *mapping; // that the bytes lie in, or NULL
} AcStoredTensor;

bool ac_npy_has_magic(const unsigned char *bytes, size_t size);
bool ac_npy_parse(const unsigned char *bytes, size_t size, AcStoredTensor *out, AcError *error);
// Replaces `path` only once the file is whole. bfloat16 is written as uint16.
bool ac_npy_write(const char *path, const AcView *view, AcError *error);

bool ac_proto_parse(const unsigned char *bytes, size_t size, AcStoredTensor *out, AcError *error);

// Reads the elements of a tensor that has a `field`, in order. It starts with `at` and `end` alone.
typedef struct {
  const unsigned char *at, *end;
  const unsigned char *packed_end; // of the run of elements that `at` is in, or NULL
} AcProtoCursor;

bool ac_proto_next(AcProtoCursor *cursor, int field, uint64_t *out_bits);

// For one without a `field`: that `size` is what its type and shape take.
bool ac_stored_check_size(const AcStoredTensor *stored, AcError *error);
// Whether `bytes` are the elements as memory holds them. A bool there is never more than 1.
bool ac_stored_is_plain(const AcStoredTensor *stored);
// Whether the stored elements are those of `type` as they stand, with no conversion.
bool ac_stored_is(const AcStoredTensor *stored, AcType type);
// Writes the elements in row-major order as `type`. Floats convert to floats, and integers to
// integers that can hold them.
bool ac_stored_decode(const AcStoredTensor *stored, AcType type, void *out, AcError *error);
