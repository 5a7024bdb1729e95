// Checks the Graph's invariants: values and sizes are defined before they are used, use lists agree
// with inputs, and every node still has the outputs that inference gives it.
#include "ir/descriptor.h"

typedef struct {
  Context *cx;
  bool *in_scope; // by value id
} Verifier;

static void set_scope(const Verifier *v, Values values, bool in_scope) {
  for (int i = 0; i < values.count; i++) v->in_scope[values.items[i]->id] = in_scope;
}

static void verify_inputs(const Verifier *v, const Node *node) {
  for (int slot = 0; slot < node->inputs.count; slot++) {
    const Value *value = node_input(node, slot);
    if (!value) continue;
    if (!value->constant && !v->in_scope[value->id])
      fail(v->cx, "%s uses %%%d where it is not defined", node_place(v->cx, node), value->id);
    const Use *use = &node->uses[slot];
    if (use->node != node || use->slot != slot ||
        (use->previous ? use->previous->next : value->first_use) != use)
      fail(v->cx, "%s is missing from the uses of %%%d", node_place(v->cx, node), value->id);
  }
}

static void verify_symbols(const Verifier *v, const Node *node) {
  const SymbolList symbols = node_symbols(v->cx, node);
  for (int i = 0; i < symbols.count; i++) {
    if (symbols.items[i]->kind != SYMBOL_MEASURED) continue;
    const Node *measure = region_find_measure(node->parent, symbols.items[i]);
    if (!measure || !v->in_scope[node_output(measure, 0)->id])
      fail(v->cx, "%s uses the size %s where it is not known", node_place(v->cx, node),
           symbols.items[i]->label);
  }
}

static void verify_outputs(const Verifier *v, const Node *node) {
  const PoolMark mark = pool_mark(v->cx);
  Signature signature = {0};
  node_descriptor(node)->infer(v->cx, node, &signature);
  bool agrees = signature.count == node->outputs.count;
  for (int i = 0; agrees && i < signature.count; i++) {
    const Value *output = node_output(node, i);
    agrees = output->producer == node && output->type == signature.items[i].type &&
             shape_equal(output->shape, signature.items[i].shape);
  }
  if (!agrees)
    fail(v->cx, "the outputs of %s do not follow from its inputs", node_place(v->cx, node));
  pool_rewind(v->cx, mark);
}

static void verify_region(const Verifier *v, const Region *region, const Node *owner) {
  if (region->owner != owner || !region->last) fail(v->cx, "a region is detached or empty");
  set_scope(v, region->parameters, true);
  FOR_EACH_NODE (node, region) {
    if (node->parent != region || node_is_yield(node) != (node == region->last))
      fail(v->cx, "%s is out of place", node_place(v->cx, node));
    verify_inputs(v, node);
    verify_symbols(v, node);
    for (int i = 0; i < 2 && node->regions[i]; i++) verify_region(v, node->regions[i], node);
    verify_outputs(v, node);
    set_scope(v, node->outputs, true);
  }
  set_scope(v, region->parameters, false);
  FOR_EACH_NODE (node, region) set_scope(v, node->outputs, false);
}

void graph_verify(Graph *graph, const char *after) {
  Context *cx = graph->cx;
  const char *const place = cx->place;
  const PoolMark mark = pool_mark(cx);
  cx->place = pool_format(cx, "internal error after %s", after);
  verify_region(&(Verifier){cx, NEW_ARRAY(cx, bool, graph->value_count)}, graph->body, NULL);
  cx->place = place;
  pool_rewind(cx, mark);
}
