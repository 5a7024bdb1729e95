// ONNX's protobuf messages, unpacked safely and without copying weights.
#pragma once

#include "frontend/file.h"
#include "frontend/onnx.pb-c.h"

typedef Onnx__AttributeProto AttributeProto;
typedef Onnx__FunctionProto FunctionProto;
typedef Onnx__GraphProto GraphProto;
typedef Onnx__ModelProto ModelProto;
typedef Onnx__NodeProto NodeProto;
typedef Onnx__SparseTensorProto SparseTensorProto;
typedef Onnx__TensorProto TensorProto;
typedef Onnx__ValueInfoProto ValueInfoProto;

// The messages live in the pool and point into `file`. An absent string is NULL. Documentation,
// value_info and all metadata but the nodes' are left out.
const ModelProto *wire_unpack_model(Context *cx, Bytes file);
const TensorProto *wire_unpack_tensor(Context *cx, Bytes file);

static inline const char *or_empty(const char *string) { return string ? string : ""; }

// The tensor as it lies in the file. Its elements are there alone, and not in the struct.
Bytes wire_tensor_message(const TensorProto *tensor);

// Fields that the schema gained with IR versions 9 and 10.
typedef VECTOR(const AttributeProto *) AttributeProtos;
AttributeProtos wire_function_defaults(Context *cx, const FunctionProto *function);
const char *wire_function_overload(Context *cx, const FunctionProto *function);
const char *wire_node_overload(Context *cx, const NodeProto *node);
const char *wire_node_metadata(Context *cx, const NodeProto *node, const char *key); // or NULL

// Converts any bytes to a C string, so that distinct bytes give distinct strings.
const char *wire_string(Context *cx, Bytes bytes);
