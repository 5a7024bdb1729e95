#include "ir/part.h"

#include "ir/descriptor.h"

static bool add_move(WeightPart *part, const Region *body, int64_t stride) {
  if (stride == 0) return true;
  if (part->move_count == 0 || part->moves[part->move_count - 1].body != body) {
    if (part->move_count == MOST_PART_LOOPS) return false;
    part->moves[part->move_count++] = (PartMove){body};
  }
  part->moves[part->move_count - 1].stride += stride;
  return true;
}

static bool is_view_of_slid_constant(const Value *value) {
  enum { MOST_VIEWS = 8 };
  for (int views = 0; views < MOST_VIEWS; views++) {
    const Node *view = value->producer;
    if (!view || !primitive_is_view(view->primitive)) return false;
    value = node_input(view, 0);
    if (value->constant) return node_descriptor(view)->follows_trips;
  }
  return false;
}

static bool trace_part(const Value *value, WeightPart *out) {
  if (value->constant) {
    *out = (WeightPart){value, *value->constant};
    return true;
  }
  const Node *view = value->producer;
  if (!trace_part(node_input(view, 0), out)) return false;
  const Layout input = out->first.layout;
  if (!view_apply(view, &input, &out->first.layout) || layout_varies(&out->first.layout))
    return false;
  if (!node_descriptor(view)->follows_trips) return true;
  const Band *band = &view->as.band;
  if (!out->slide) out->slide = view;
  return add_move(out, view->parent, band->advance * extent_number(input.strides[band->axis]));
}

bool value_as_part(const Value *value, WeightPart *out) {
  return value && is_view_of_slid_constant(value) && trace_part(value, out);
}

bool value_is_weight(const Value *value) {
  WeightPart part;
  return value->constant || value_as_part(value, &part);
}

int64_t part_trips(const PartMove *move) {
  return extent_largest(move->body->owner->as.loop.trips);
}

int64_t part_count(const WeightPart *part) {
  int64_t count = 1;
  for (int i = 0; i < part->move_count; i++) count *= part_trips(&part->moves[i]);
  return count;
}

const char *part_name(Context *cx, const WeightPart *part) {
  const char *name = weight_name(cx, part->whole);
  const Band *band = &part->slide->as.band;
  const int64_t start = extent_number(band->start);
  const int64_t travel =
      band->advance ? band->advance * (part_trips(&(PartMove){part->slide->parent}) - 1) : 0;
  const int64_t first = start + min_i64(travel, 0),
                end = start + max_i64(travel, 0) + extent_number(band->extent);
  if (!name || end - first == shape_number(&part->whole->shape, band->axis)) return name;
  return pool_format(cx, "%s[%lld:%lld]", name, (long long)first, (long long)end);
}

Tensor part_numbered(const WeightPart *part, int64_t number, Tensor like) {
  for (int i = part->move_count - 1; i >= 0; i--) {
    const int64_t trips = part_trips(&part->moves[i]);
    like.layout.offset = extent_add(like.layout.offset, number % trips * part->moves[i].stride);
    number /= trips;
  }
  return like;
}

const Node *node_stand_in(const Node *node, StandIn *room) {
  if (node->inputs.count > STAND_IN_SLOTS) return node;
  bool reads_a_part = false;
  for (int slot = 0; slot < node->inputs.count; slot++) {
    Value *input = room->inputs[slot] = node_input(node, slot);
    WeightPart part;
    if (!value_as_part(input, &part)) continue;
    reads_a_part = true;
    room->tensors[slot] = part.first;
    room->values[slot] = (Value){.id = input->id,
                                 .type = input->type,
                                 .shape = input->shape,
                                 .constant = &room->tensors[slot]};
    room->inputs[slot] = &room->values[slot];
  }
  if (!reads_a_part) return node;
  room->node = *node;
  room->node.inputs = (Values){room->inputs, node->inputs.count};
  return &room->node;
}
