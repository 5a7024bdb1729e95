#include "passes/gradient/sweep.h"

Tally *tally_of(Sweep *s, const Value *value) {
  Context *cx = s->graph->cx;
  while (s->tallies.count <= value->id) PUSH(cx, &s->tallies, NULL);
  if (!s->tallies.items[value->id]) s->tallies.items[value->id] = NEW(cx, Tally);
  return s->tallies.items[value->id];
}

// Returns whether that is news.
static bool mark_if_fed(Sweep *s, const Value *value, const Value *source) {
  if (!is_active(s, source) || !dtype_is_float(value->type) || is_active(s, value)) return false;
  return tally_of(s, value)->is_active = true;
}

// A loop's state that one trip makes active feeds the next trip.
static void mark_region(Sweep *s, const Node *node, const Region *region) {
  const Values parameters = region->parameters, results = region_results(region);
  for (int i = 0; i < parameters.count; i++)
    mark_if_fed(s, parameters.items[i], node_input(node, i));
  for (bool spreads = true; spreads;) {
    mark_active(s, region->first, NULL);
    spreads = false;
    for (int i = 0; i < loop_states(node); i++)
      spreads |= mark_if_fed(s, parameters.items[i], results.items[i]);
  }
  for (int i = 0; i < results.count; i++)
    mark_if_fed(s, node_output(node, i), (i < loop_states(node) ? parameters : results).items[i]);
}

void mark_active(Sweep *s, const Node *first, const Node *end_or_null) {
  for (const Node *node = first; node != end_or_null; node = node->next) {
    for (int i = 0; i < 2 && node->regions[i]; i++) mark_region(s, node, node->regions[i]);
    for (int slot = 0; slot < node->inputs.count && !node->regions[0]; slot++)
      for (int i = 0; i < node->outputs.count; i++)
        mark_if_fed(s, node_output(node, i), node_input(node, slot));
  }
}
