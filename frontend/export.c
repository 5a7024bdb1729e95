// The file is never unpacked and packed again, which would lose what arenac does not read. It is
// cut at the initializers, and only they and the lengths around them are written anew.
#include "frontend/export.h"

#include "frontend/tensors.h"
#include "runtime/formats/protobuf.h"

#include <string.h>

// Field numbers of onnx.proto.
enum { MODEL_GRAPH = 7, GRAPH_INITIALIZER = 5, ENTRY_KEY = 1, ENTRY_VALUE = 2 };
enum { FLOAT_DATA = 4, INT32_DATA = 5, RAW_DATA = 9, DOUBLE_DATA = 10, EXTERNAL_DATA = 13 };
enum { DATA_ALIGNMENT = 4096 }; // so that other runtimes can map each tensor

typedef struct {
  Context *cx;
  const GraphProto *graph;
  ExternalFiles external;
  const char *data_name;
  Replace *replace;
  void *state;
  size_t initializers_seen, data_size;
  Pieces data;
  Words sources;
} Exporter;

// Writing the wire format

static void put_varint(Context *cx, Pieces *out, uint64_t number) {
  uint8_t *bytes = NEW_ARRAY(cx, uint8_t, 10);
  size_t size = 0;
  for (; number >= 0x80; number >>= 7) bytes[size++] = (uint8_t)(number | 0x80);
  bytes[size++] = (uint8_t)number;
  PUSH(cx, out, (Bytes){bytes, size});
}

static void put_message(Context *cx, Pieces *out, int number, Pieces contents) {
  size_t size = 0;
  for (int i = 0; i < contents.count; i++) size += contents.items[i].size;
  put_varint(cx, out, (uint64_t)number << 3 | AC_WIRE_DELIMITED);
  put_varint(cx, out, size);
  for (int i = 0; i < contents.count; i++) PUSH(cx, out, contents.items[i]);
}

static void put_bytes(Context *cx, Pieces *out, int number, Bytes bytes) {
  put_message(cx, out, number, (Pieces){&bytes, 1});
}

static void put_external_entry(Context *cx, Pieces *out, const char *key, const char *value) {
  Pieces entry = {0};
  put_bytes(cx, &entry, ENTRY_KEY, (Bytes){(const uint8_t *)key, strlen(key)});
  put_bytes(cx, &entry, ENTRY_VALUE, (Bytes){(const uint8_t *)value, strlen(value)});
  put_message(cx, out, EXTERNAL_DATA, entry);
}

// Copies a message's fields, but for those that `edit` returns true for.
typedef bool Edit(Exporter *x, const AcWireField *field, Pieces *out);

static Pieces edit_message(Exporter *x, Bytes message, Edit *edit) {
  Pieces out = {0};
  const uint8_t *at = message.data, *end = at + message.size;
  while (at < end) {
    const uint8_t *start = at;
    AcWireField field;
    if (ac_wire_field(&at, end, &field) != AC_WIRE_OK) fail(x->cx, "the file is damaged");
    if (!edit(x, &field, &out)) PUSH(x->cx, &out, (Bytes){start, (size_t)(at - start)});
  }
  return out;
}

// The three messages on the way to the elements

static bool drop_elements(Exporter *x, const AcWireField *field, Pieces *out) {
  (void)x, (void)out;
  return field->number == FLOAT_DATA || field->number == INT32_DATA || field->number == RAW_DATA ||
         field->number == DOUBLE_DATA || field->number == EXTERNAL_DATA;
}

static void put_external(Exporter *x, Pieces *tensor, Bytes elements) {
  static const uint8_t zeros[DATA_ALIGNMENT];
  Context *cx = x->cx;
  const size_t offset = (size_t)round_up((int64_t)x->data_size, DATA_ALIGNMENT);
  PUSH(cx, &x->data, (Bytes){zeros, offset - x->data_size});
  PUSH(cx, &x->data, elements);
  x->data_size = offset + elements.size;
  put_external_entry(cx, tensor, "location", x->data_name);
  put_external_entry(cx, tensor, "offset", pool_format(cx, "%zu", offset));
  put_external_entry(cx, tensor, "length", pool_format(cx, "%zu", elements.size));
}

static bool is_of_floats(const TensorProto *proto) {
  return proto->data_type == TYPE_F32 || proto->data_type == TYPE_F64 ||
         proto->data_type == TYPE_F16 || proto->data_type == TYPE_BF16;
}

static bool edit_initializer(Exporter *x, const AcWireField *field, Pieces *out) {
  if (field->number != GRAPH_INITIALIZER) return false;
  Context *cx = x->cx;
  const TensorProto *proto = x->graph->initializer[x->initializers_seen++];
  const bool is_external = proto->data_location == ONNX__TENSOR_PROTO__DATA_LOCATION__EXTERNAL;
  if (!is_external && !is_of_floats(proto)) return false;
  cx->place = pool_format(cx, "initializer '%s'", quote_for_terminal(cx, or_empty(proto->name)));
  const Tensor *old = tensor_from_proto(cx, &x->external, proto);
  const Tensor *fresh = x->replace(x->state, or_empty(proto->name), old);
  cx->place = NULL;
  if (!fresh && !is_external) return false;

  for (size_t i = 0; i < proto->n_external_data; i++)
    if (strcmp(or_empty(proto->external_data[i]->key), "location") == 0)
      PUSH(cx, &x->sources,
           pool_format(cx, "%s/%s", x->external.folder, or_empty(proto->external_data[i]->value)));
  const Tensor *dense = tensor_dense(cx, fresh ? fresh : old);
  const Bytes elements = {dense->data, (size_t)(tensor_count(dense) * dtype_size(dense->type))};
  Pieces tensor = edit_message(x, (Bytes){field->bytes, field->size}, drop_elements);
  if (is_external)
    put_external(x, &tensor, elements);
  else
    put_bytes(cx, &tensor, RAW_DATA, elements);
  put_message(cx, out, GRAPH_INITIALIZER, tensor);
  return true;
}

static bool edit_graph(Exporter *x, const AcWireField *field, Pieces *out) {
  if (field->number != MODEL_GRAPH) return false;
  put_message(x->cx, out, MODEL_GRAPH,
              edit_message(x, (Bytes){field->bytes, field->size}, edit_initializer));
  return true;
}

ExportedModel export_model(Context *cx, const char *path, const char *data_name, Replace *replace,
                           void *state) {
  cx->file = path;
  const Bytes file = file_map(cx, path, "the model");
  refuse_foreign_format(cx, file);
  Exporter x = {
      cx,   wire_unpack_model(cx, file)->graph, external_files_of(cx, path), data_name, replace,
      state};
  if (!x.graph) fail(cx, "the file holds no graph");
  const Pieces model = edit_message(&x, file, edit_graph);
  return (ExportedModel){model, x.data, x.sources};
}
