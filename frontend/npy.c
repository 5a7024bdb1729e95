// Reads NumPy's .npy files: a magic string, a version, a Python dictionary as text, the elements.
#include "frontend/file.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

enum { MAGIC_BYTES = 6, VERSION_BYTES = 2 };

bool is_npy(Bytes file) {
  return file.size >= MAGIC_BYTES && memcmp(file.data, "\x93NUMPY", MAGIC_BYTES) == 0;
}

// Returns the dictionary, and leaves the elements in `file`.
static const char *take_header(Context *cx, Bytes *file) {
  size_t at = MAGIC_BYTES + VERSION_BYTES, length = 0;
  if (file->size < at + 4) fail(cx, "the .npy file is truncated");
  int version = file->data[MAGIC_BYTES];
  if (version < 1 || version > 3) fail(cx, ".npy version %d is not supported", version);
  for (int i = 0; i < (version == 1 ? 2 : 4); i++) length |= (size_t)file->data[at++] << 8 * i;
  if (length > file->size - at) fail(cx, "the .npy file is truncated");

  char *header = NEW_ARRAY(cx, char, (int64_t)length + 1);
  memcpy(header, file->data + at, length);
  *file = (Bytes){file->data + at + length, file->size - at - length};
  return header;
}

static const char *header_value(Context *cx, const char *header, const char *key) {
  const char *at = strstr(header, key);
  if (!at) fail(cx, "the .npy header lacks '%s'", key);
  at += strlen(key);
  if (*at) at++; // the key's closing quote
  return at + strspn(at, ": ");
}

static DType parse_type(Context *cx, const char *value, bool *out_big_endian) {
  static const struct {
    char code[3];
    DType type;
  } types[] = {{"f2", TYPE_F16}, {"f4", TYPE_F32}, {"f8", TYPE_F64}, {"i1", TYPE_I8},
               {"i2", TYPE_I16}, {"i4", TYPE_I32}, {"i8", TYPE_I64}, {"u1", TYPE_U8},
               {"u2", TYPE_U16}, {"u4", TYPE_U32}, {"u8", TYPE_U64}, {"b1", TYPE_BOOL},
               {"V2", TYPE_BF16}};
  if (strnlen(value, 5) == 5 && value[4] == value[0]) { // such as '<f4', in its quotes
    *out_big_endian = value[1] == '>';
    for (int i = 0; i < COUNT_OF(types); i++)
      if (strncmp(value + 2, types[i].code, 2) == 0) return types[i].type;
  }
  fail(cx, "the NumPy type %s is not supported",
       quote_for_terminal(cx, pool_format(cx, "%.*s", (int)strcspn(value, ","), value)));
}

static Shape parse_shape(Context *cx, const char *value) {
  Shape shape = SCALAR_SHAPE;
  if (*value != '(') fail(cx, "the .npy header has a malformed shape");
  for (value += 1 + strspn(value + 1, " "); *value != ')'; value += strspn(value, "L, ")) {
    if (!isdigit((unsigned char)*value)) fail(cx, "the .npy header has a malformed shape");
    char *end;
    shape_push(cx, &shape, strtoll(value, &end, 10));
    value = end;
  }
  shape_check(cx, shape);
  return shape;
}

static const uint8_t *swap_bytes(Context *cx, const uint8_t *data, int64_t count, int size) {
  uint8_t *swapped = pool_alloc(cx, count, (size_t)size);
  for (int64_t i = 0; i < count * size; i++) swapped[i] = data[i ^ (size - 1)];
  return swapped;
}

const Tensor *tensor_from_npy(Context *cx, Bytes file) {
  const char *header = take_header(cx, &file);
  bool big_endian;
  DType type = parse_type(cx, header_value(cx, header, "descr"), &big_endian);
  Shape shape = parse_shape(cx, header_value(cx, header, "shape"));
  int64_t count = shape_count(shape), bytes = count * dtype_size(type);
  if ((size_t)bytes > file.size)
    fail(cx, "the .npy file is truncated: %s %s takes %lld bytes, and it holds %zu",
         dtype_name(type), shape_text(cx, shape), (long long)bytes, file.size);

  const uint8_t *data = big_endian ? swap_bytes(cx, file.data, count, dtype_size(type)) : file.data;
  const Tensor *tensor = tensor_wrap(cx, type, shape, data);
  if (*header_value(cx, header, "fortran_order") != 'T') return tensor;
  Shape order = shape;
  for (int axis = 0; axis < shape.rank; axis++) order.dims[axis] = shape.rank - 1 - axis;
  return tensor_view(cx, tensor, layout_ordered(shape, order));
}
