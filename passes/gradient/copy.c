#include "passes/gradient/copy.h"

#include "ir/descriptor.h"

// `copies` goes by the id of the original, and is NULL for a value from outside.
static Values copies_of(Context *cx, Value *const *copies, Values values) {
  Values result = {0};
  for (int i = 0; i < values.count; i++) {
    Value *value = values.items[i];
    PUSH(cx, &result, value && copies[value->id] ? copies[value->id] : value);
  }
  return result;
}

static Values copy_nodes(Builder *b, const Region *region, Value **copies);

static Region *copy_region(const Builder *outer, const Region *region, Value **copies) {
  Builder b = builder_nested(outer);
  for (int i = 0; i < region->parameters.count; i++) {
    const Value *parameter = region->parameters.items[i];
    copies[parameter->id] =
        region_add_parameter(b.graph, b.region, parameter->type, parameter->shape);
  }
  build_yield(&b, copy_nodes(&b, region, copies));
  return b.region;
}

static Values copy_node(Builder *b, const Node *node, Value **copies) {
  const Values inputs = copies_of(b->graph->cx, copies, node->inputs);
  if (!node->regions[0]) return build_node(b, node->primitive, &node->as, inputs);
  Region *first = copy_region(b, node->regions[0], copies);
  return node_is_loop(node)
             ? build_loop(b, node->as.loop, inputs, first)
             : build_if(b, inputs.items[0], first, copy_region(b, node->regions[1], copies));
}

static Values copy_nodes(Builder *b, const Region *region, Value **copies) {
  Context *cx = b->graph->cx;
  for (int i = 0; i < region->requirements.count; i++)
    region_require(cx, b->region, region->requirements.items[i]);
  Builder own = *b;
  for (const Node *node = region->first; node != region->last; node = node->next) {
    if (node->primitive == PRIM_CHECK) continue;
    own.origins = node->origins;
    const Values outputs = copy_node(&own, node, copies);
    for (int i = 0; i < outputs.count; i++) copies[node_output(node, i)->id] = outputs.items[i];
  }
  return copies_of(cx, copies, region_results(region));
}

Values build_region_again(Builder *b, const Region *region, Values arguments) {
  Context *cx = b->graph->cx;
  const int count = b->graph->value_count;
  Value **copies = NEW_ARRAY(cx, Value *, count);
  for (int i = 0; i < arguments.count; i++)
    copies[region->parameters.items[i]->id] = arguments.items[i];
  const Values results = copy_nodes(b, region, copies);
  pool_release(cx, copies, count, sizeof(Value *));
  return results;
}
