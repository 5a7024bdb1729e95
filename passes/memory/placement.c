#include "passes/memory/placement.h"

static int loop_depth(const Node *node) {
  int depth = 0;
  for (const Node *owner = node->parent->owner; owner; owner = owner->parent->owner)
    depth += owner->primitive == PRIM_LOOP;
  return depth;
}

static Place band_of(Context *cx, Place whole, const Band *band, const Node *loop) {
  Place place = {whole.storage, band_layout(band, &whole.layout, 0), whole.advance};
  if (band->advance == 0) return place;
  const Advance advance = {loop_depth(loop), band->advance * whole.layout.strides[band->axis],
                           whole.advance};
  place.advance = pool_copy(cx, &advance, 1, sizeof advance);
  return place;
}

// The row of `stack` that belongs to the loop's current trip.
static Place row_of_trip(Context *cx, Place stack, const Node *loop) {
  Place row = band_of(cx, stack, &(Band){.advance = 1, .extent = 1}, loop);
  row.layout = layout_pick(&row.layout, 0, 0);
  return row;
}

Place place_of(const Placement *placement, const Value *value) {
  if (value->constant) return (Place){NULL, constant_layout(value, &(OperandNeeds){0})};
  if (value_is_state(value))
    return place_of(placement, node_output(value->parameter_of->owner, value->slot));
  const Value *lender = value_lender(value);
  if (!lender) return placement->roots[value->id];
  Place place = place_of(placement, lender);
  if (value->parameter_of)
    return row_of_trip(placement->layouts->graph->cx, place, value->parameter_of->owner);
  if (value->producer->primitive == PRIM_SLIDE)
    return band_of(placement->layouts->graph->cx, place, &value->producer->as.band,
                   value->producer->parent->owner);
  const Layout lent = place.layout;
  view_apply(value->producer, &lent, &place.layout);
  return place;
}

bool place_equal(const Place *a, const Place *b) {
  const Advance *x = a->advance, *y = b->advance;
  while (x && y && x->depth == y->depth && x->stride == y->stride) x = x->next, y = y->next;
  return a->storage && a->storage == b->storage && !x && !y && layout_equal(&a->layout, &b->layout);
}

static void add_transfer(Context *cx, Transfers *transfers, const Value *source, const Value *whole,
                         Place destination) {
  if (value_bytes(source) > 0) PUSH(cx, transfers, (Transfer){source, whole, destination});
}

static void add_parts(const Placement *p, const Node *concat, Transfers *out) {
  const int axis = concat->as.along.axis;
  Place part = place_of(p, node_output(concat, 0));
  for (int slot = 0; slot < concat->inputs.count; slot++) {
    part.layout.shape = node_input(concat, slot)->shape;
    add_transfer(p->layouts->graph->cx, out, node_input(concat, slot), node_output(concat, 0),
                 part);
    part.layout.offset += part.layout.shape.dims[axis] * part.layout.strides[axis];
  }
}

static void add_band(const Placement *p, const Node *update, Transfers *out) {
  Context *cx = p->layouts->graph->cx;
  const Value *whole = node_output(update, 0);
  add_transfer(cx, out, node_input(update, 1), whole,
               band_of(cx, place_of(p, whole), &update->as.band, update->parent->owner));
}

// Last to first, since a row to be stacked may be a view of a state that is about to change.
static void add_results(const Placement *p, const Node *yield, Transfers *out) {
  Context *cx = p->layouts->graph->cx;
  const Node *owner = yield->parent->owner;
  for (int slot = yield->inputs.count - 1; slot >= 0; slot--) {
    const Value *result = node_input(yield, slot), *whole = owner ? node_output(owner, slot) : NULL;
    Place place =
        owner ? place_of(p, whole) : (Place){&p->results[slot], layout_row_major(result->shape)};
    if (owner && owner->primitive == PRIM_LOOP && slot >= owner->as.loop.states)
      place = row_of_trip(cx, place, owner);
    add_transfer(cx, out, result, whole, place);
  }
}

Transfers node_transfers(const Placement *placement, const Node *node) {
  Transfers transfers = {0};
  if (node->primitive == PRIM_CONCAT) add_parts(placement, node, &transfers);
  if (node->primitive == PRIM_YIELD) add_results(placement, node, &transfers);
  // These change their outputs in place, starting from their first inputs.
  const int updated =
      node->primitive == PRIM_LOOP ? node->as.loop.states : node_updates_input(node);
  for (int slot = 0; slot < updated; slot++)
    add_transfer(placement->layouts->graph->cx, &transfers, node_input(node, slot),
                 node_output(node, slot), place_of(placement, node_output(node, slot)));
  if (node->primitive == PRIM_UPDATE) add_band(placement, node, &transfers);
  return transfers;
}
