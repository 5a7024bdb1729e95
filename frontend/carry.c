#include "frontend/carry.h"

void carry_in(Call *call, const Carry *carry, Values *states) {
  if (carry->kind == CARRY_AS_IS) onnx_value_flatten(call->cx, carry->initial, states);
  if (carry->kind == CARRY_IN_ROOM)
    room_pack(call, &carry->room, onnx_value_exact(carry->initial)->tensor, states);
}

const OnnxValue *carry_argument(Call *call, const Carry *carry, Values *states) {
  switch (carry->kind) {
  case CARRY_NOTHING: return carry->initial;
  case CARRY_AS_IS: return onnx_value_rebuild(call->cx, carry->initial, states);
  case CARRY_IN_ROOM: return onnx_tensor(call->cx, room_unpack(call, &carry->room, states));
  default: {
    OnnxValue *nothing_yet = NEW(call->cx, OnnxValue);
    *nothing_yet = (OnnxValue){ONNX_APPENDED, .appended_to = carry->name};
    return nothing_yet;
  }
  }
}

static bool can_carry(const Carry *carry, const OnnxValue *result) {
  switch (carry->kind) {
  case CARRY_NOTHING: return true;
  case CARRY_AS_IS: return onnx_values_alike(carry->initial, result);
  case CARRY_IN_ROOM: return differ_only_in_size(carry->initial, result);
  default:
    return result->kind == ONNX_APPENDED && result->appended_to == carry->name &&
           tensors_stack(result->elements);
  }
}

void carry_result(Call *call, const Carry *carry, const OnnxValue *result, Values *states,
                  Values *rows) {
  Context *cx = call->cx;
  if (!can_carry(carry, result))
    fail(cx, "a trip changes '%s' from %s to %s", quote_for_terminal(cx, carry->name),
         onnx_value_text(cx, carry->initial), onnx_value_text(cx, result));
  if (carry->kind == CARRY_AS_IS) onnx_value_flatten(cx, result, states);
  if (carry->kind == CARRY_IN_ROOM)
    room_pack(call, &carry->room, onnx_value_exact(result)->tensor, states);
  if (carry->kind == CARRY_APPENDED) PUSH(cx, rows, build_stack(call->b, result->elements, 0));
}

const OnnxValue *carry_out(Call *call, const Carry *carry, Values *states, Values *stacks,
                           Extent trips) {
  if (carry->kind != CARRY_APPENDED) return carry_argument(call, carry, states);
  Builder *b = call->b;
  Value *stack = build_narrow(b, stacks->items[0], 0, 0, trips);
  *stacks = (Values){stacks->items + 1, stacks->count - 1, 0};
  const Shape each_trip = shape_range(stack->shape, 1, stack->shape.rank);
  Value *rows =
      build_reshape(b, stack, shape_with(each_trip, 0, extent_mul(trips, each_trip.dims[0])));
  const Values before = carry->initial->elements;
  if (before.count) {
    Value *first = carry->initial->kind == ONNX_ROWS ? before.items[0] : build_stack(b, before, 0);
    rows = build_concat(b, VALUES(first, rows), 0);
  }
  return onnx_rows(call->cx, rows);
}

static bool is_sequence(const OnnxValue *value) {
  return value->kind == ONNX_SEQUENCE || value->kind == ONNX_ROWS;
}

bool carry_adapt(Call *call, Carry *carry, const OnnxValue *result) {
  if (carry->kind == CARRY_AS_IS && !can_carry(carry, result)) {
    if (is_sequence(carry->initial) && is_sequence(result)) {
      carry->kind = CARRY_APPENDED;
      return true;
    }
    if (!differ_only_in_size(carry->initial, result)) return false;
    carry->kind = CARRY_IN_ROOM;
    carry->room = room_for(call, carry->name, onnx_value_exact(carry->initial)->tensor->shape);
  }
  return carry->kind == CARRY_IN_ROOM && can_carry(carry, result) &&
         room_widen(call, &carry->room, onnx_value_exact(result)->tensor->shape);
}
