#include "passes/memory/placement.h"

#include "ir/extent/ceiling.h"

#include "passes/memory/views.h"

Placement *placement_new(const Layouts *layouts) {
  const Graph *graph = layouts->graph;
  const Values inputs = graph->body->parameters, results = region_results(graph->body);
  Placement *p = NEW(graph->cx, Placement);
  *p = (Placement){layouts, NEW_ARRAY(graph->cx, Place, graph->value_count),
                   NEW_ARRAY(graph->cx, Storage, inputs.count),
                   NEW_ARRAY(graph->cx, Storage, results.count)};
  for (int port = 0; port < inputs.count; port++) {
    const Value *input = inputs.items[port];
    p->inputs[port] =
        (Storage){value_name(input), BUFFER_INPUT, value_bytes(input), .value = input};
    p->roots[input->id] = (Place){&p->inputs[port], layout_row_major(input->shape)};
  }
  for (int port = 0; port < results.count; port++)
    p->results[port] = (Storage){value_name(results.items[port]), BUFFER_OUTPUT,
                                 value_bytes(results.items[port]), .value = results.items[port]};
  for (int i = 0; i < graph->outputs.count; i++)
    p->results[graph->outputs.items[i].result].name = graph->outputs.items[i].name;
  for (int i = 0; i < graph->states.count; i++) {
    const GraphState state = graph->states.items[i];
    p->results[state.result].bytes = p->inputs[state.input].bytes;
    p->inputs[state.input].bytes = 0;
    p->roots[inputs.items[state.input]->id].storage = &p->results[state.result];
  }
  return p;
}

// A tensor that tiling fills band by band passes through a loop too, but is no state to the user.
static bool is_carried_state(const Value *root) {
  const Node *node = root->producer;
  if (node_descriptor(node)->first_state_slot) return root->slot > 0;
  return root->slot < loop_states(node) && !fills_a_whole(root);
}

// Not after its node, whose name is that of a forward tensor. A view of it often has the name.
static const char *backward_name(Context *cx, const Value *root) {
  for (const Value *value = root; value;) {
    if (value->name) return value->name;
    const Node *view = value->first_use ? value->first_use->node : NULL;
    value = view && node_descriptor(view)->invert ? node_output(view, 0) : NULL;
  }
  return root->lineage ? root->lineage->tensors.items[0]
                       : pool_format(cx, "%s.backward", value_name(root));
}

// A loop does the work of many nodes, so a nameless state is called after its first value.
static const char *storage_name(Context *cx, const Value *root) {
  const Node *node = root->producer;
  if (node->phase == PHASE_BACKWARD) return backward_name(cx, root);
  if (root->name || root->slot >= loop_states(node)) return value_name(root);
  const Value *first = node_input(node, root->slot);
  return value_name(first->producer ? first : root);
}

Storage *storage_new(Context *cx, const Value *root, int first, int last) {
  Storage *storage = NEW(cx, Storage);
  const BufferKind kind = is_carried_state(root) ? BUFFER_STATE : BUFFER_ACTIVATION;
  *storage = (Storage){storage_name(cx, root), kind, value_bytes(root), first, last, root};
  return storage;
}

// No less than the extent on any trip of a run.
static Extent over_all_trips(Context *cx, Extent extent) {
  SymbolList symbols = {0};
  extent_collect_symbols(cx, extent, &symbols);
  for (int i = 0; i < symbols.count; i++) {
    if (symbols.items[i]->kind != SYMBOL_TRIP) continue;
    const Extent at_first = extent_substitute(extent, symbols.items[i], 0);
    return extent_at_most(extent, at_first) ? at_first : extent_ceiling(extent);
  }
  return extent;
}

// An extent may be negative in a run that never reaches its tensor.
Extent storage_used(Context *cx, const Storage *storage) {
  const Shape *shape = &storage->value->shape;
  Extent used = storage->bytes ? dtype_size(storage->value->type) : 0;
  for (int axis = 0; axis < shape->rank; axis++)
    used = extent_mul(used, extent_max(over_all_trips(cx, shape->dims[axis]), 0));
  return extent_min(used, storage->bytes);
}

int loop_depth(const Node *node) {
  int depth = 0;
  for (const Node *owner = node->parent->owner; owner; owner = owner->parent->owner)
    depth += node_is_loop(owner);
  return depth;
}

static Place band_of(Context *cx, Place whole, const Band *band, const Node *loop) {
  Place place = {whole.storage, band_layout(band, &whole.layout, 0), whole.advance};
  if (band->advance == 0) return place;
  const Advance advance = {
      loop_depth(loop), extent_mul(band->advance, whole.layout.strides[band->axis]), whole.advance};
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
  if (node_descriptor(value->producer)->follows_trips)
    return band_of(placement->layouts->graph->cx, place, &value->producer->as.band,
                   value->producer->parent->owner);
  const Layout lent = place.layout;
  view_layout(value->producer, &lent, &place.layout);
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

static void add_parts(const Placement *p, const Node *node, Transfers *out) {
  Context *cx = p->layouts->graph->cx;
  const Value *whole = node_output(node, 0);
  const Place place = place_of(p, whole);
  const Bands parts = node_descriptor(node)->parts(cx, node);
  const int first_slot = node->inputs.count - parts.count;
  for (int i = 0; i < parts.count; i++)
    add_transfer(cx, out, node_input(node, first_slot + i), whole,
                 band_of(cx, place, &parts.items[i], node->parent->owner));
}

// Last to first, since a row to be stacked may be a view of a state that is about to change.
static void add_results(const Placement *p, const Node *yield, Transfers *out) {
  Context *cx = p->layouts->graph->cx;
  const Node *owner = yield->parent->owner;
  for (int slot = yield->inputs.count - 1; slot >= 0; slot--) {
    const Value *result = node_input(yield, slot), *whole = owner ? node_output(owner, slot) : NULL;
    Place place =
        owner ? place_of(p, whole) : (Place){&p->results[slot], layout_row_major(result->shape)};
    if (owner && node_is_loop(owner) && slot >= loop_states(owner))
      place = row_of_trip(cx, place, owner);
    add_transfer(cx, out, result, whole, place);
  }
}

Transfers node_transfers(const Placement *placement, const Node *node) {
  Transfers transfers = {0};
  if (node_is_yield(node)) add_results(placement, node, &transfers);
  // These change their outputs in place, starting from their first inputs.
  const int updated = node_descriptor(node)->updates_input ? 1 : loop_states(node);
  for (int slot = 0; slot < updated; slot++)
    add_transfer(placement->layouts->graph->cx, &transfers, node_input(node, slot),
                 node_output(node, slot), place_of(placement, node_output(node, slot)));
  if (node_descriptor(node)->parts) add_parts(placement, node, &transfers);
  return transfers;
}
