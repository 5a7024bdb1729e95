// Turns the bytes of a file into protobuf-c's structs.
//
// protobuf-c recurses without a limit, copies every weight, cuts strings at a NUL and never says
// why it gave up. So the bytes first pass a screen, which walks them by the schema's descriptors
// and writes a small, well-formed copy for protobuf-c to unpack. In that copy, elements are
// replaced by their address in the file, strings have no NUL, and what nobody reads is gone.
#include "frontend/wire.h"

#include <limits.h>
#include <string.h>

enum { WIRE_VARINT = 0, WIRE_FIXED64 = 1, WIRE_DELIMITED = 2, WIRE_FIXED32 = 5 };
enum { MAX_MESSAGE_DEPTH = 256 }; // a subgraph takes three levels
enum { LENGTH_BYTES = 5 };        // lengths are padded, so that they can be filled in afterwards

// The copy holds these under numbers that no schema has, so that they arrive among the unknown
// fields whichever version of the schema the build used.
enum { FIELD_ELEMENTS = 1000, FIELD_OVERLOAD, FIELD_DEFAULT_ATTRIBUTE, FIELD_METADATA };

typedef struct {
  const ProtobufCMessageDescriptor *owner;
  uint32_t number;
  ProtobufCFieldDescriptor as;
} MovedField;

static const MovedField moved_fields[] = {
    {&onnx__tensor_proto__descriptor,
     9,
     {"raw_data", FIELD_ELEMENTS, .type = PROTOBUF_C_TYPE_BYTES}},
    {&onnx__node_proto__descriptor, 8, {"overload", FIELD_OVERLOAD, .type = PROTOBUF_C_TYPE_BYTES}},
    {&onnx__node_proto__descriptor,
     9,
     {"metadata", FIELD_METADATA, PROTOBUF_C_LABEL_REPEATED, PROTOBUF_C_TYPE_MESSAGE,
      .descriptor = &onnx__string_string_entry_proto__descriptor}},
    {&onnx__function_proto__descriptor,
     13,
     {"overload", FIELD_OVERLOAD, .type = PROTOBUF_C_TYPE_BYTES}},
    {&onnx__function_proto__descriptor,
     11,
     {"attribute_proto", FIELD_DEFAULT_ATTRIBUTE, PROTOBUF_C_LABEL_REPEATED,
      PROTOBUF_C_TYPE_MESSAGE, .descriptor = &onnx__attribute_proto__descriptor}},
};

static const char *const unread_fields[] = {"doc_string", "value_info", "metadata_props",
                                            "training_info", "quantization_annotation"};

typedef struct {
  Context *cx;
  Bytes file;
  const char *what; // "model" or "tensor"
  Text copy;
} Screen;

typedef struct {
  uint64_t number;
  int wire_type;
  Bytes payload; // without its length
} Field;

// Reading the wire format.

static Bytes take(Bytes *bytes, size_t size) {
  Bytes taken = {bytes->data, size};
  *bytes = (Bytes){bytes->data + size, bytes->size - size};
  return taken;
}

static bool take_varint(Bytes *bytes, uint64_t *out_value) {
  *out_value = 0;
  for (int shift = 0; shift < 64 && bytes->size; shift += 7) {
    uint8_t byte = *take(bytes, 1).data;
    *out_value |= (uint64_t)(byte & 0x7f) << shift;
    if (byte < 0x80) return true;
  }
  return false;
}

static _Noreturn void fail_damaged(const Screen *screen, const uint8_t *at) {
  fail(screen->cx, "not an ONNX %s, or a damaged one: byte %td breaks the format", screen->what,
       at - screen->file.data);
}

// Inside a message that is whole, a field that overruns is damage and not truncation.
static _Noreturn void fail_overrun(const Screen *screen, Bytes rest, int depth) {
  if (depth > 0) fail_damaged(screen, rest.data);
  fail(screen->cx,
       "the file is truncated: its %zu bytes end in the middle of the %s; download or export it "
       "again",
       screen->file.size, screen->what);
}

static Field take_tag(const Screen *screen, Bytes *rest, int depth) {
  const uint8_t *start = rest->data;
  uint64_t tag;
  if (!take_varint(rest, &tag) && !rest->size) fail_overrun(screen, *rest, depth);
  if (tag >> 3 == 0 || tag > UINT32_MAX) fail_damaged(screen, start);
  return (Field){tag >> 3, (int)(tag & 7)};
}

static Bytes take_payload(const Screen *screen, Bytes *rest, int wire_type, int depth) {
  Bytes start = *rest;
  uint64_t size = wire_type == WIRE_FIXED32 ? 4 : 8;
  if (wire_type == WIRE_VARINT || wire_type == WIRE_DELIMITED) {
    if (!take_varint(rest, &size)) fail_overrun(screen, start, rest->size ? 1 : depth);
    if (wire_type == WIRE_VARINT) return (Bytes){start.data, start.size - rest->size};
  } else if (wire_type != WIRE_FIXED32 && wire_type != WIRE_FIXED64) {
    fail_damaged(screen, start.data - 1);
  }
  if (size > rest->size) fail_overrun(screen, start, depth);
  return take(rest, size);
}

// The schema.

static const ProtobufCFieldDescriptor *describe(const ProtobufCMessageDescriptor *message,
                                                uint64_t number) {
  for (int i = 0; i < COUNT_OF(moved_fields); i++)
    if (moved_fields[i].owner == message && moved_fields[i].number == number)
      return &moved_fields[i].as;
  return protobuf_c_message_descriptor_get_field(message, (unsigned)number);
}

static bool is_unread(const ProtobufCFieldDescriptor *field) {
  for (int i = 0; i < COUNT_OF(unread_fields); i++)
    if (strcmp(field->name, unread_fields[i]) == 0) return true;
  return false;
}

static bool accepts(const ProtobufCFieldDescriptor *field, int wire_type) {
  if (wire_type == WIRE_DELIMITED && field->label == PROTOBUF_C_LABEL_REPEATED) return true;
  switch (field->type) {
  case PROTOBUF_C_TYPE_STRING:
  case PROTOBUF_C_TYPE_BYTES:
  case PROTOBUF_C_TYPE_MESSAGE: return wire_type == WIRE_DELIMITED;
  case PROTOBUF_C_TYPE_FLOAT: return wire_type == WIRE_FIXED32;
  case PROTOBUF_C_TYPE_DOUBLE: return wire_type == WIRE_FIXED64;
  default: return wire_type == WIRE_VARINT;
  }
}

// Writing the copy.

static void put_bytes(Text *out, Bytes bytes) {
  text_append(out, (const char *)bytes.data, bytes.size);
}

static void put_tag(Text *out, uint32_t number, int wire_type) {
  uint32_t tag = number << 3 | (uint32_t)wire_type;
  do {
    put_bytes(out, (Bytes){&(uint8_t){(tag & 0x7f) | (tag > 0x7f ? 0x80 : 0)}, 1});
    tag >>= 7;
  } while (tag);
}

static size_t begin_delimited(Screen *screen, uint32_t number) {
  put_tag(&screen->copy, number, WIRE_DELIMITED);
  text_append(&screen->copy, "\0\0\0\0", LENGTH_BYTES);
  return screen->copy.length;
}

static void end_delimited(Screen *screen, size_t start) {
  size_t length = screen->copy.length - start;
  if (length > INT_MAX) fail(screen->cx, "the graph takes over 2 GiB without its raw weights");
  uint8_t *bytes = (uint8_t *)screen->copy.chars + start - LENGTH_BYTES;
  for (int i = 0; i < LENGTH_BYTES; i++, length >>= 7)
    bytes[i] = (length & 0x7f) | (i + 1 < LENGTH_BYTES ? 0x80 : 0);
}

// A NUL becomes C0 80, as in modified UTF-8, and a C0 that would then be ambiguous becomes C0 81.
// Valid UTF-8 never holds a C0.
static void put_string(Text *out, Bytes string) {
  for (size_t i = 0; i < string.size;) {
    const uint8_t *at = string.data + i;
    if (*at == 0 || (*at == 0xc0 && i + 1 < string.size && (at[1] | 1) == 0x81)) {
      put_bytes(out, take(&string, i));
      text_append(out, *take(&string, 1).data ? "\xc0\x81" : "\xc0\x80", 2);
      i = 0;
    } else {
      i++;
    }
  }
  put_bytes(out, string);
}

const char *wire_string(Context *cx, Bytes bytes) {
  Text text = text_new(cx);
  if (bytes.size) put_string(&text, bytes);
  return text_string(&text);
}

// The screen.

static void screen_message(Screen *screen, const ProtobufCMessageDescriptor *message, Bytes bytes,
                           int depth);

static void screen_field(Screen *screen, const ProtobufCFieldDescriptor *known, Field field,
                         int depth) {
  if (field.wire_type != WIRE_DELIMITED) {
    put_tag(&screen->copy, known->id, field.wire_type);
    put_bytes(&screen->copy, field.payload);
    return;
  }
  size_t start = begin_delimited(screen, known->id);
  if (known->id == FIELD_ELEMENTS)
    put_bytes(&screen->copy, (Bytes){(const uint8_t *)&field.payload, sizeof field.payload});
  else if (known->type == PROTOBUF_C_TYPE_MESSAGE)
    screen_message(screen, known->descriptor, field.payload, depth + 1);
  else if (known->type == PROTOBUF_C_TYPE_STRING)
    put_string(&screen->copy, field.payload);
  else
    put_bytes(&screen->copy, field.payload);
  end_delimited(screen, start);
}

// Whether a float32 tensor has all its float_data in one packed run, which is then as good as
// raw_data.
static bool has_one_run_of_floats(const Screen *screen, Bytes tensor, int depth) {
  enum { DATA_TYPE = 2, FLOAT_DATA = 4 };
  int runs = 0;
  bool is_float = false;
  while (tensor.size) {
    Field field = take_tag(screen, &tensor, depth);
    field.payload = take_payload(screen, &tensor, field.wire_type, depth);
    if (field.number == FLOAT_DATA) runs += field.wire_type == WIRE_DELIMITED ? 1 : 2;
    if (field.number == DATA_TYPE) is_float = field.payload.size && *field.payload.data == TYPE_F32;
    if (runs > 1) return false;
  }
  return is_float && runs == 1;
}

static void screen_message(Screen *screen, const ProtobufCMessageDescriptor *message, Bytes bytes,
                           int depth) {
  if (depth > MAX_MESSAGE_DEPTH)
    fail(screen->cx, "its messages nest deeper than the limit of %d", MAX_MESSAGE_DEPTH);
  bool floats_are_raw =
      message == &onnx__tensor_proto__descriptor && has_one_run_of_floats(screen, bytes, depth);
  uint64_t seen = 0;
  while (bytes.size) {
    const uint8_t *start = bytes.data;
    Field field = take_tag(screen, &bytes, depth);
    const ProtobufCFieldDescriptor *known = describe(message, field.number);
    if (known && !accepts(known, field.wire_type)) fail_damaged(screen, start);
    field.payload = take_payload(screen, &bytes, field.wire_type, known ? depth : depth + 1);
    if (!known || is_unread(known)) continue;

    // protobuf-c would merge the two, in quadratic time. No exporter writes that.
    if (known->type == PROTOBUF_C_TYPE_MESSAGE && known->label != PROTOBUF_C_LABEL_REPEATED) {
      if (seen >> field.number % 64 & 1) fail_damaged(screen, start);
      seen |= (uint64_t)1 << field.number % 64;
    }
    if (floats_are_raw && known->type == PROTOBUF_C_TYPE_FLOAT) known = &moved_fields[0].as;
    screen_field(screen, known, field, depth);
  }
}

// Unpacking.

static void *allocate(void *cx, size_t size) { return pool_alloc(cx, 1, size); }
static void leave_to_the_pool(void *cx, void *memory) { (void)cx, (void)memory; }

static const void *unpack(Context *cx, const ProtobufCMessageDescriptor *message, Bytes screened) {
  ProtobufCAllocator allocator = {allocate, leave_to_the_pool, cx};
  const void *result = protobuf_c_message_unpack(message, &allocator, screened.size, screened.data);
  if (!result) fail(cx, "the file is damaged: a list of numbers in it is malformed");
  return result;
}

static const void *screen_and_unpack(Context *cx, const ProtobufCMessageDescriptor *message,
                                     Bytes file, const char *what) {
  Screen screen = {cx, file, what, text_new(cx)};
  screen_message(&screen, message, file, 0);
  Bytes copy = {(const uint8_t *)text_string(&screen.copy), screen.copy.length};
  const void *result = unpack(cx, message, copy);
  if (screen.copy.chars) pool_release(cx, screen.copy.chars, (int64_t)screen.copy.capacity, 1);
  return result;
}

const ModelProto *wire_unpack_model(Context *cx, Bytes file) {
  return screen_and_unpack(cx, &onnx__model_proto__descriptor, file, "model");
}

const TensorProto *wire_unpack_tensor(Context *cx, Bytes file) {
  return screen_and_unpack(cx, &onnx__tensor_proto__descriptor, file, "tensor");
}

// The moved fields.

static Bytes unknown_payload(const ProtobufCMessageUnknownField *field) {
  return (Bytes){field->data + LENGTH_BYTES, field->len - LENGTH_BYTES};
}

// The last one wins, as with any field that is not repeated.
static Bytes find_unknown(const ProtobufCMessage *message, uint32_t number) {
  for (unsigned i = message->n_unknown_fields; i-- > 0;)
    if (message->unknown_fields[i].tag == number)
      return unknown_payload(&message->unknown_fields[i]);
  return (Bytes){0};
}

bool wire_tensor_bytes(const TensorProto *tensor, Bytes *out_bytes) {
  Bytes address = find_unknown(&tensor->base, FIELD_ELEMENTS);
  if (address.data) memcpy(out_bytes, address.data, sizeof *out_bytes);
  return address.data;
}

AttributeProtos wire_function_defaults(Context *cx, const FunctionProto *function) {
  AttributeProtos defaults = {0};
  for (unsigned i = 0; i < function->base.n_unknown_fields; i++) {
    const ProtobufCMessageUnknownField *field = &function->base.unknown_fields[i];
    if (field->tag == FIELD_DEFAULT_ATTRIBUTE)
      PUSH(cx, &defaults, unpack(cx, &onnx__attribute_proto__descriptor, unknown_payload(field)));
  }
  return defaults;
}

const char *wire_function_overload(Context *cx, const FunctionProto *function) {
  return wire_string(cx, find_unknown(&function->base, FIELD_OVERLOAD));
}

const char *wire_node_overload(Context *cx, const NodeProto *node) {
  return wire_string(cx, find_unknown(&node->base, FIELD_OVERLOAD));
}

const char *wire_node_metadata(Context *cx, const NodeProto *node, const char *key) {
  for (unsigned i = 0; i < node->base.n_unknown_fields; i++) {
    const ProtobufCMessageUnknownField *field = &node->base.unknown_fields[i];
    if (field->tag != FIELD_METADATA) continue;
    const Onnx__StringStringEntryProto *entry =
        unpack(cx, &onnx__string_string_entry_proto__descriptor, unknown_payload(field));
    if (strcmp(or_empty(entry->key), key) == 0) return or_empty(entry->value);
  }
  return NULL;
}
