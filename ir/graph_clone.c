// Copies a graph, so that a search can rewrite it in several ways. Ids are kept.
#include "ir/graph.h"

typedef struct {
  Context *cx;
  Value **values; // the copies, by id
} Cloner;

static Value *clone_value(const Cloner *c, const Value *value) {
  if (!value) return NULL;
  if (!c->values[value->id]) {
    c->values[value->id] = NEW(c->cx, Value);
    *c->values[value->id] = (Value){value->id,
                                    value->name,
                                    value->type,
                                    value->shape,
                                    value->constant,
                                    .slot = value->slot,
                                    .lineage = value->lineage,
                                    .unrounded = value->unrounded,
                                    .course = value->course};
  }
  return c->values[value->id];
}

static Region *clone_region(const Cloner *c, const Region *region, Node *owner) {
  Region *copy = NEW(c->cx, Region);
  copy->owner = owner;
  copy->requirements = (Requirements){region->requirements.items, region->requirements.count};
  for (int i = 0; i < region->parameters.count; i++) {
    PUSH(c->cx, &copy->parameters, clone_value(c, region->parameters.items[i]));
    copy->parameters.items[i]->parameter_of = copy;
  }
  FOR_EACH_NODE (original, region) {
    Node *node = pool_copy(c->cx, original, 1, sizeof *node);
    node->inputs =
        (Values){NEW_ARRAY(c->cx, Value *, original->inputs.count), original->inputs.count};
    node->outputs =
        (Values){NEW_ARRAY(c->cx, Value *, original->outputs.count), original->outputs.count};
    node->uses = NEW_ARRAY(c->cx, Use, node->inputs.count);
    for (int slot = 0; slot < node->inputs.count; slot++)
      node_set_input(node, slot, clone_value(c, node_input(original, slot)));
    for (int i = 0; i < node->outputs.count; i++) {
      node->outputs.items[i] = clone_value(c, node_output(original, i));
      node_output(node, i)->producer = node;
    }
    for (int i = 0; i < 2 && node->regions[i]; i++)
      node->regions[i] = clone_region(c, original->regions[i], node);
    region_insert(copy, node, NULL);
  }
  return copy;
}

Graph *graph_clone(const Graph *graph) {
  Graph *copy = pool_copy(graph->cx, graph, 1, sizeof *graph);
  copy->body = clone_region(&(Cloner){graph->cx, NEW_ARRAY(graph->cx, Value *, graph->value_count)},
                            graph->body, NULL);
  copy->remarks.capacity = 0;
  copy->states.items =
      pool_copy(graph->cx, graph->states.items, graph->states.count, sizeof(GraphState));
  copy->states.capacity = 0;
  return copy;
}
