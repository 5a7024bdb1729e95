// The inputs and outputs of the node being imported, as its operator sees them.
#include "frontend/importer.h"

#include "ir/narrow.h"

const char *input_name(const Call *call, int slot) { return call->site->node->proto->input[slot]; }

bool has_input(const Call *call, int slot) {
  return slot >= 0 && slot < call->input_count && call->site->inputs[slot];
}

const OnnxValue *onnx_input(Call *call, int slot) {
  if (!has_input(call, slot)) fail(call->cx, "its input %d is required, and is missing", slot);
  return call->site->inputs[slot];
}

Value *input(Call *call, int slot) {
  const OnnxValue *x = onnx_input(call, slot); // first, since a missing input may have no name
  return expect_tensor(call->cx, x, input_name(call, slot));
}

Value *optional_input(Call *call, int slot) {
  return has_input(call, slot) ? input(call, slot) : NULL;
}

const Tensor *known_input(Call *call, int slot) {
  Value *value = input(call, slot);
  if (value->constant) return value->constant;
  const char *name = quote_for_terminal(call->cx, input_name(call, slot));
  return known_value(call, value, pool_format(call->cx, "'%s' must be known to compile it", name));
}

const Definition *output_definition(const Call *call, int slot) {
  if (slot < 0 || slot >= call->output_count) return NULL;
  const char *name = call->site->node->proto->output[slot];
  return *name ? table_get(&call->site->scope->body->definitions, name) : NULL;
}

bool wants_output(const Call *call, int slot) {
  const Definition *definition = output_definition(call, slot);
  return definition && definition->is_live;
}

bool output_is_consumed(const Call *call, int slot) {
  const Definition *definition = output_definition(call, slot);
  return definition && definition->is_read;
}

void set_onnx_output(Call *call, int slot, const OnnxValue *value) {
  if (wants_output(call, slot)) call->site->outputs[slot] = value;
}

void set_output(Call *call, int slot, Value *value) {
  if (value) set_onnx_output(call, slot, onnx_tensor(call->cx, value));
}

void set_labels_output(Call *call, int slot, Value *positions, Strings labels) {
  set_onnx_output(call, slot, onnx_labels(call->cx, positions, labels));
}

// The bytes are a vector where the rows do not end with them.
static Value *unpacked(Builder *b, Value *bytes, const Packing *packing) {
  Value *codes = build_unpacked_nibbles(b, bytes, packing->type);
  if (codes->shape.rank == 1) codes = build_narrow(b, codes, 0, 0, shape_count(packing->shape));
  return build_reshape(b, codes, packing->shape);
}

Codes codes_input(Call *call, int slot) {
  const OnnxValue *x = onnx_input(call, slot);
  if (x->kind != ONNX_NIBBLES) return (Codes){input(call, slot)};
  if (!x->packing) return (Codes){x->tensor, NIBBLE_BITS};
  return (Codes){unpacked(call->b, x->tensor, x->packing), NIBBLE_BITS, x->tensor};
}

Codes optional_codes(Call *call, int slot) {
  return has_input(call, slot) ? codes_input(call, slot) : (Codes){0};
}

void set_codes_output(Call *call, int slot, Value *codes, int bits) {
  Context *cx = call->cx;
  set_onnx_output(call, slot, bits ? onnx_nibbles(cx, codes, NULL) : onnx_tensor(cx, codes));
}

Value *moved_input(Call *call) {
  const OnnxValue *x = onnx_input(call, 0);
  return x->kind == ONNX_LABELS ? x->tensor : codes_input(call, 0).codes;
}

void set_moved_output(Call *call, Value *value) {
  const OnnxValue *x = onnx_input(call, 0);
  if (x->kind == ONNX_LABELS)
    set_labels_output(call, 0, value, x->labels);
  else
    set_codes_output(call, 0, value, x->kind == ONNX_NIBBLES ? NIBBLE_BITS : 0);
}

int resolve_axis(Context *cx, int64_t axis, int rank) {
  if (axis < -rank || axis >= rank)
    fail(cx, "axis %lld is out of range for rank %d", (long long)axis, rank);
  return (int)(axis < 0 ? axis + rank : axis);
}
