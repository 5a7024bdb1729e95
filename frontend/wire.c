// Turns the bytes of a file into protobuf-c's structs.
//
// protobuf-c recurses without a limit, copies every weight, cuts strings at a NUL and never says
// why it gave up. So the bytes first pass a screen, which walks them by the schema's descriptors
// and writes a small, well-formed copy for protobuf-c to unpack. In that copy, a tensor has
// its address in the file in place of its elements, strings have no NUL, lists of numbers are
// packed, and what nobody reads is gone.
#include "frontend/wire.h"

#include "runtime/formats/protobuf.h"

#include <assert.h>
#include <limits.h>
#include <string.h>

enum { MAX_MESSAGE_DEPTH = 256 }; // a subgraph takes three levels
enum { LENGTH_BYTES = 5 };        // lengths are padded, so that they can be filled in afterwards

// The copy holds these under numbers that no schema has, so that they arrive among the unknown
// fields whichever version of the schema the build used.
enum { FIELD_ADDRESS = 1000, FIELD_OVERLOAD, FIELD_DEFAULT_ATTRIBUTE, FIELD_METADATA };

typedef struct {
  const ProtobufCMessageDescriptor *owner;
  uint32_t number;
  ProtobufCFieldDescriptor as;
} MovedField;

static const MovedField moved_fields[] = {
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
                                            "training_info", "quantization_annotation",
                                            // The elements of tensors.
                                            "raw_data", "float_data", "double_data", "int32_data",
                                            "int64_data", "uint64_data", "string_data"};

typedef struct {
  Context *cx;
  Bytes file;
  const char *what; // "model" or "tensor"
  Text copy;
} Screen;

// The schema.

static const ProtobufCFieldDescriptor *describe(const ProtobufCMessageDescriptor *message,
                                                uint32_t number) {
  for (int i = 0; i < COUNT_OF(moved_fields); i++)
    if (moved_fields[i].owner == message && moved_fields[i].number == number)
      return &moved_fields[i].as;
  return protobuf_c_message_descriptor_get_field(message, number);
}

static bool is_unread(const ProtobufCFieldDescriptor *field) {
  for (int i = 0; i < COUNT_OF(unread_fields); i++)
    if (strcmp(field->name, unread_fields[i]) == 0) return true;
  return false;
}

static bool accepts(const ProtobufCFieldDescriptor *field, int wire_type) {
  if (wire_type == AC_WIRE_DELIMITED && field->label == PROTOBUF_C_LABEL_REPEATED) return true;
  switch (field->type) {
  case PROTOBUF_C_TYPE_STRING:
  case PROTOBUF_C_TYPE_BYTES:
  case PROTOBUF_C_TYPE_MESSAGE: return wire_type == AC_WIRE_DELIMITED;
  case PROTOBUF_C_TYPE_FLOAT: return wire_type == AC_WIRE_FIXED32;
  case PROTOBUF_C_TYPE_DOUBLE: return wire_type == AC_WIRE_FIXED64;
  default: return wire_type == AC_WIRE_VARINT;
  }
}

// Writing the copy.

static Bytes take(Bytes *bytes, size_t size) {
  Bytes taken = {bytes->data, size};
  *bytes = (Bytes){bytes->data + size, bytes->size - size};
  return taken;
}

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
  put_tag(&screen->copy, number, AC_WIRE_DELIMITED);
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

static _Noreturn void fail_damaged(const Screen *screen, const uint8_t *at) {
  fail(screen->cx, "not an ONNX %s, or a damaged one: byte %td breaks the format", screen->what,
       at - screen->file.data);
}

static _Noreturn void fail_truncated(const Screen *screen) {
  fail(screen->cx,
       "the file is truncated: its %zu bytes end in the middle of the %s; download or export it "
       "again",
       screen->file.size, screen->what);
}

static void screen_field(Screen *screen, const ProtobufCFieldDescriptor *known, AcWireField field,
                         int depth) {
  Bytes payload = {field.bytes, field.size};
  if (field.wire != AC_WIRE_DELIMITED) {
    put_tag(&screen->copy, known->id, field.wire);
    put_bytes(&screen->copy, payload);
    return;
  }
  size_t start = begin_delimited(screen, known->id);
  if (known->type == PROTOBUF_C_TYPE_MESSAGE)
    screen_message(screen, known->descriptor, payload, depth + 1);
  else if (known->type == PROTOBUF_C_TYPE_STRING)
    put_string(&screen->copy, payload);
  else
    put_bytes(&screen->copy, payload);
  end_delimited(screen, start);
}

// ONNX writes each number of a list as a field, and protobuf-c would keep a record of each, many
// times its size. Packs `first` and those that follow it, and returns where they end.
static const uint8_t *screen_list(Screen *screen, AcWireField first, const uint8_t *at,
                                  const uint8_t *end) {
  size_t start = begin_delimited(screen, first.number);
  AcWireField field = first;
  for (const uint8_t *next = at; field.number == first.number && field.wire == first.wire;) {
    put_bytes(&screen->copy, (Bytes){field.bytes, field.size});
    at = next;
    if (next == end || ac_wire_field(&next, end, &field) != AC_WIRE_OK) break;
  }
  end_delimited(screen, start);
  return at;
}

static void put_address(Screen *screen, Bytes message) {
  size_t start = begin_delimited(screen, FIELD_ADDRESS);
  put_bytes(&screen->copy, (Bytes){(const uint8_t *)&message, sizeof message});
  end_delimited(screen, start);
}

static void screen_message(Screen *screen, const ProtobufCMessageDescriptor *message, Bytes bytes,
                           int depth) {
  if (depth > MAX_MESSAGE_DEPTH)
    fail(screen->cx, "its messages nest deeper than the limit of %d", MAX_MESSAGE_DEPTH);
  if (message == &onnx__tensor_proto__descriptor) put_address(screen, bytes);
  uint64_t seen = 0;
  for (const uint8_t *at = bytes.data, *end = at + bytes.size; at < end;) {
    const uint8_t *start = at;
    AcWireField field;
    AcWireStatus status = ac_wire_field(&at, end, &field);
    const ProtobufCFieldDescriptor *known = describe(message, field.number);
    if (known && !accepts(known, field.wire)) fail_damaged(screen, start);
    // Only the outermost message ends with the file, and a field of no schema may be any garbage.
    if (status == AC_WIRE_CUT_SHORT && depth == 0 && (known || !field.number))
      fail_truncated(screen);
    if (status != AC_WIRE_OK) fail_damaged(screen, start);
    if (!known || is_unread(known)) continue;

    // protobuf-c would merge the two, in quadratic time. No exporter writes that.
    if (known->type == PROTOBUF_C_TYPE_MESSAGE && known->label != PROTOBUF_C_LABEL_REPEATED) {
      if (seen >> field.number % 64 & 1) fail_damaged(screen, start);
      seen |= (uint64_t)1 << field.number % 64;
    }
    if (known->label == PROTOBUF_C_LABEL_REPEATED && field.wire != AC_WIRE_DELIMITED)
      at = screen_list(screen, field, at, end);
    else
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

Bytes wire_tensor_message(const TensorProto *tensor) {
  Bytes message, address = find_unknown(&tensor->base, FIELD_ADDRESS);
  assert(address.data);
  memcpy(&message, address.data, sizeof message);
  return message;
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
