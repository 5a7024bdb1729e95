// The readers of runtime/formats find and decode a tensor's elements. This adds what only a model's
// tensors have: elements in another file, 4-bit integers, strings, and sparse ones.
#include "frontend/tensors.h"

#include "frontend/operator.h"
#include "runtime/formats/protobuf.h"
#include "runtime/formats/tensor_file.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

bool onnx_type_is_nibble(int64_t number, DType *out_type) {
  enum { UINT4 = 21, INT4 = 22 };
  if (number != UINT4 && number != INT4) return false;
  *out_type = number == INT4 ? TYPE_I8 : TYPE_U8;
  return true;
}

DType dtype_from_onnx(Context *cx, int64_t number) {
  static const char *const refused[] = {
      [0] = "undefined",       [14] = "complex64",  [15] = "complex128",     [17] = "float8e4m3fn",
      [18] = "float8e4m3fnuz", [19] = "float8e5m2", [20] = "float8e5m2fnuz", [21] = "uint4",
      [22] = "int4",           [23] = "float4e2m1", [24] = "float8e8m0",     [25] = "uint2",
      [26] = "int2",
  };
  if (dtype_exists(number)) return (DType)number;
  if (number == ONNX__TENSOR_PROTO__DATA_TYPE__STRING)
    fail(cx, "the element type string is not supported; " STRINGS_ADVICE);
  if (onnx_type_is_nibble(number, &(DType){0}))
    fail(cx, "the element type %s is not supported here; " NIBBLES_ADVICE, refused[number]);
  if (number >= 0 && number < COUNT_OF(refused) && refused[number])
    fail(cx, "the element type %s is not supported", refused[number]);
  fail(cx, "the element type number %lld is unknown", (long long)number);
}

static Shape shape_from_dims(Context *cx, const int64_t *dims, size_t rank) {
  Shape shape = SCALAR_SHAPE;
  for (size_t i = 0; i < rank; i++) shape_push(cx, &shape, extent_from(dims[i]));
  shape_check(cx, shape);
  return shape;
}

static const char *external_entry(const TensorProto *proto, const char *key) {
  for (size_t i = proto->n_external_data; i-- > 0;)
    if (strcmp(or_empty(proto->external_data[i]->key), key) == 0)
      return or_empty(proto->external_data[i]->value);
  return NULL;
}

static int64_t external_number(Context *cx, const TensorProto *proto, const char *key) {
  const char *text = external_entry(proto, key);
  if (!text) return 0;
  char *end;
  errno = 0;
  long long number = strtoll(text, &end, 10);
  if (errno || end == text || *end || number < 0)
    fail(cx, "the %s of its external data, '%s', is not a size", key, quote_for_terminal(cx, text));
  return number;
}

static Bytes external_bytes(Context *cx, ExternalFiles *external, const TensorProto *proto,
                            int64_t needed) {
  const char *location = external_entry(proto, "location");
  if (!location || !*location) fail(cx, "its data is external, but it names no file");
  Bytes file = external_file(cx, external, location);
  int64_t offset = external_number(cx, proto, "offset");
  int64_t length = external_number(cx, proto, "length");
  if (length == 0) length = needed;
  int64_t end = checked_add(cx, offset, length);
  if ((uint64_t)end > file.size)
    fail(cx,
         "its external data '%s' is truncated: it has %zu bytes, and this tensor ends at %lld; "
         "download or export it again",
         quote_for_terminal(cx, location), file.size, (long long)end);
  return (Bytes){file.data + offset, (size_t)length};
}

static const Tensor *from_stored(Context *cx, const AcStoredTensor *stored) {
  Shape shape = shape_from_dims(cx, stored->shape.dims, (size_t)stored->shape.rank);
  if (ac_stored_is_plain(stored)) return tensor_wrap(cx, stored->type, shape, stored->bytes);
  Tensor *tensor = tensor_new(cx, stored->type, shape);
  AcError error;
  if (!ac_stored_decode(stored, stored->type, tensor->data, &error)) fail(cx, "%s", error.message);
  return tensor;
}

const Tensor *tensor_from_proto(Context *cx, ExternalFiles *external, const TensorProto *proto) {
  DType type = dtype_from_onnx(cx, proto->data_type);
  Shape shape = shape_from_dims(cx, proto->dims, proto->n_dims);
  if (proto->segment) fail(cx, "a tensor stored in segments is not supported");
  AcStoredTensor stored;
  AcError error;
  if (proto->data_location == ONNX__TENSOR_PROTO__DATA_LOCATION__EXTERNAL) {
    Bytes bytes =
        external_bytes(cx, external, proto, shape_largest_count(shape) * dtype_size(type));
    stored = (AcStoredTensor){type, ac_shape(shape.rank, proto->dims), bytes.data, bytes.size};
    if (!ac_stored_check_size(&stored, &error)) fail(cx, "%s", error.message);
  } else {
    Bytes message = wire_tensor_message(proto);
    if (!ac_proto_parse(message.data, message.size, &stored, &error)) fail(cx, "%s", error.message);
  }
  return from_stored(cx, &stored);
}

bool holds_nibbles(const TensorProto *proto) {
  return onnx_type_is_nibble(proto->data_type, &(DType){0});
}

// They are raw, or else each is one number of int32_data.
static Bytes inline_nibbles(Context *cx, const TensorProto *proto) {
  enum { INT32_DATA = 5, RAW_DATA = 9 };
  const Bytes message = wire_tensor_message(proto);
  AcProtoCursor numbers = {message.data, message.data + message.size};
  const uint8_t *at = numbers.at;
  Bytes raw = {0};
  for (AcWireField field;
       at < numbers.end && ac_wire_field(&at, numbers.end, &field) == AC_WIRE_OK;)
    if (field.number == RAW_DATA && field.wire == AC_WIRE_DELIMITED)
      raw = (Bytes){field.bytes, field.size};
  if (raw.size) return raw;
  uint8_t *bytes = NEW_ARRAY(cx, uint8_t, (int64_t)message.size); // no number takes less than one
  size_t count = 0;
  for (uint64_t number; ac_proto_next(&numbers, INT32_DATA, &number);)
    bytes[count++] = (uint8_t)number;
  return (Bytes){bytes, count};
}

const OnnxValue *nibbles_from_proto(Graph *graph, ExternalFiles *external,
                                    const TensorProto *proto) {
  Context *cx = graph->cx;
  Packing *packing = NEW(cx, Packing);
  onnx_type_is_nibble(proto->data_type, &packing->type);
  const Shape shape = packing->shape = shape_from_dims(cx, proto->dims, proto->n_dims);
  if (proto->segment) fail(cx, "a tensor stored in segments is not supported");
  const int64_t size = ceil_div(shape_largest_count(shape), 2);
  const Bytes bytes = proto->data_location == ONNX__TENSOR_PROTO__DATA_LOCATION__EXTERNAL
                          ? external_bytes(cx, external, proto, size)
                          : inline_nibbles(cx, proto);
  if (bytes.size != (size_t)size)
    fail(cx, "%s of 4 bits takes %lld bytes, and the file holds %zu", shape_text(cx, shape),
         (long long)size, bytes.size);
  const int64_t row = shape.rank ? shape_number(&shape, shape.rank - 1) : 1;
  const Shape packed = row % 2 ? SHAPE(size) : shape_with(shape, shape.rank - 1, row / 2);
  return onnx_nibbles(cx, graph_constant(graph, tensor_wrap(cx, TYPE_U8, packed, bytes.data)),
                      packing);
}

bool holds_strings(const TensorProto *proto) {
  return proto->data_type == ONNX__TENSOR_PROTO__DATA_TYPE__STRING;
}

const Tensor *tensor_from_strings(Context *cx, const TensorProto *proto, Words *out_strings) {
  enum { STRING_DATA = 6 };
  const Bytes message = wire_tensor_message(proto);
  const uint8_t *at = message.data, *end = at + message.size;
  Words strings = {0};
  for (AcWireField field; at < end && ac_wire_field(&at, end, &field) == AC_WIRE_OK;)
    if (field.number == STRING_DATA)
      PUSH(cx, &strings, wire_string(cx, (Bytes){field.bytes, field.size}));
  Shape shape = shape_from_dims(cx, proto->dims, proto->n_dims);
  if (shape_count(shape) != strings.count)
    fail(cx, "its %d strings do not fill %s", strings.count, shape_text(cx, shape));
  Tensor *positions = tensor_new(cx, TYPE_I64, shape);
  for (int i = 0; i < strings.count; i++) tensor_set(positions, i, (Scalar){.i = i});
  *out_strings = strings;
  return positions;
}

const Tensor *tensor_from_file(Context *cx, ExternalFiles *external, Bytes npy_or_pb) {
  if (!ac_npy_has_magic(npy_or_pb.data, npy_or_pb.size))
    return tensor_from_proto(cx, external, wire_unpack_tensor(cx, npy_or_pb));
  AcStoredTensor stored;
  AcError error;
  if (!ac_npy_parse(npy_or_pb.data, npy_or_pb.size, &stored, &error)) fail(cx, "%s", error.message);
  return from_stored(cx, &stored);
}

// Indices are either row-major positions [N] or coordinates [N, rank].
static int64_t sparse_position(Context *cx, const Tensor *indices, int64_t entry, Shape shape) {
  Shape bounds = indices->layout.shape.rank == 1 ? SHAPE(shape_count(shape)) : shape;
  int64_t position = 0;
  for (int axis = 0; axis < bounds.rank; axis++) {
    int64_t index = tensor_get_int(indices, entry * bounds.rank + axis);
    if (index < 0 || index >= shape_number(&bounds, axis))
      fail(cx, "the sparse index %lld lies outside %s", (long long)index, shape_text(cx, shape));
    position = position * shape_number(&bounds, axis) + index;
  }
  return position;
}

const Tensor *tensor_from_sparse(Context *cx, ExternalFiles *external,
                                 const SparseTensorProto *proto) {
  if (!proto->values) fail(cx, "a sparse tensor has no values");
  const Tensor *values = tensor_from_proto(cx, external, proto->values);
  Shape shape = shape_from_dims(cx, proto->dims, proto->n_dims);
  size_t size = (size_t)dtype_size(values->type);
  if (shape_largest_count(shape) * (int64_t)size > MAX_SPARSE_BYTES)
    fail(cx, "the sparse tensor %s would pass the limit of %lld bytes once dense",
         shape_text(cx, shape), (long long)MAX_SPARSE_BYTES);
  Tensor *dense = tensor_new(cx, values->type, shape);
  int64_t count = tensor_count(values);
  if (count == 0) return dense;

  if (!proto->indices) fail(cx, "a sparse tensor has no indices");
  const Tensor *indices = tensor_from_proto(cx, external, proto->indices);
  Shape given = indices->layout.shape;
  if (dtype_class(indices->type) != CLASS_SIGNED ||
      !(shape_equal(given, SHAPE(count)) || shape_equal(given, SHAPE(count, shape.rank))))
    fail(cx, "sparse indices of %s %s do not fit %lld values in %s", dtype_name(indices->type),
         shape_text(cx, given), (long long)count, shape_text(cx, shape));
  for (int64_t i = 0; i < count; i++)
    memcpy(tensor_address(dense, sparse_position(cx, indices, i, shape)), tensor_address(values, i),
           size);
  return dense;
}
