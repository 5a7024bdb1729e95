// The tensors of ONNX and NumPy as Tensors. Raw and external elements stay where they lie in their
// mapped files.
#pragma once

#include "base/words.h"
#include "frontend/onnx_value.h"
#include "frontend/wire.h"
#include "ir/tensor.h"

#define MAX_SPARSE_BYTES ((int64_t)1 << 30) // of one sparse tensor, once dense

const Tensor *tensor_from_file(Context *cx, ExternalFiles *external, Bytes npy_or_pb);
const Tensor *tensor_from_proto(Context *cx, ExternalFiles *external, const TensorProto *proto);
bool holds_nibbles(const TensorProto *proto);
// A constant of the bytes as they are packed: [..., n / 2] for an even n, or else a vector.
const OnnxValue *nibbles_from_proto(Graph *graph, ExternalFiles *external,
                                    const TensorProto *proto);
bool holds_strings(const TensorProto *proto);
// Lists the strings, and gives each element as its position in that list.
const Tensor *tensor_from_strings(Context *cx, const TensorProto *proto, Words *out_strings);
const Tensor *tensor_from_sparse(Context *cx, ExternalFiles *external,
                                 const SparseTensorProto *proto);
