#include "frontend/sizes/room.h"

#include "frontend/flags.h"
#include "frontend/sizes/element.h"

bool differ_only_in_size(const OnnxValue *a, const OnnxValue *b) {
  a = onnx_value_exact(a), b = onnx_value_exact(b);
  return a->kind == ONNX_TENSOR && b->kind == ONNX_TENSOR && a->tensor->type == b->tensor->type &&
         a->tensor->shape.rank == b->tensor->shape.rank;
}

Room room_for(Call *call, const char *tensor_name, Shape shape) {
  Room room = {size_name(call->cx, tensor_name), 0, shape, shape};
  for (int axis = 0; axis < shape.rank; axis++)
    room.least.dims[axis] = max_i64(extent_least(shape.dims[axis]), 0);
  return room;
}

bool room_widen(Call *call, Room *room, Shape shape) {
  bool changes = false;
  for (int axis = 0; axis < shape.rank; axis++) {
    const Extent extent = shape.dims[axis];
    Extent *most = &room->shape.dims[axis];
    const int64_t least = max_i64(extent_least(extent), 0);
    if (least < shape_number(&room->least, axis)) {
      room->least.dims[axis] = axes_have(room->axes, axis) ? 0 : least;
      changes = true;
    }
    if (axes_have(room->axes, axis) || extent == *most) continue;
    const int64_t bound = bound_for(call->site->importer, room->name);
    *most = bound != NO_CEILING
                ? bound
                : extent_max(extent_seen_from(call, *most), extent_seen_from(call, extent));
    room->axes |= axis_bit(axis);
    changes = true;
  }
  return changes;
}

static Extent fit_axis(Call *call, const Room *room, int axis, Extent extent) {
  Context *cx = call->cx;
  Importer *importer = call->site->importer;
  const Extent most = room->shape.dims[axis];
  if (extent_at_most(extent, most)) return extent;
  if (bound_for(importer, room->name) == NO_CEILING)
    refuse_unbounded(importer,
                     pool_format(cx, "the size '%s' may grow with every trip", room->name),
                     room->name, false);
  build_require_at_most(call->b, extent, most, "axis %d of '%s' is longer than %s allows", axis,
                        room->name, flag_text(cx, "--bound", room->name, extent_text(cx, most)));
  return extent_min(extent, most);
}

void room_pack(Call *call, const Room *room, Value *x, Values *out) {
  Builder *b = call->b;
  const Shape none = shape_filled(x->shape.rank, 0);
  Shape after = none;
  for (int axis = 0; axis < none.rank; axis++) {
    x = build_narrow(b, x, axis, 0, fit_axis(call, room, axis, x->shape.dims[axis]));
    after.dims[axis] = extent_sub(room->shape.dims[axis], x->shape.dims[axis]);
  }
  PUSH(call->cx, out, build_pad(b, x, none, after, build_number(b, x->type, 0)));
  for (int axis = 0; axis < none.rank; axis++)
    if (axes_have(room->axes, axis))
      PUSH(call->cx, out, build_extent(b, TYPE_I64, x->shape.dims[axis]));
}

Value *room_unpack(Call *call, const Room *room, Values *packed) {
  Value *x = packed->items[0];
  int used = 1;
  for (int axis = 0; axis < x->shape.rank; axis++) {
    if (!axes_have(room->axes, axis)) continue;
    const Extent extent = count_extent(call, packed->items[used++], room->name,
                                       shape_number(&room->least, axis), room->shape.dims[axis]);
    x = build_narrow(call->b, x, axis, 0, extent);
  }
  *packed = (Values){packed->items + used, packed->count - used, 0};
  return x;
}
