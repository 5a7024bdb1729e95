#include "passes/rewrite/substitute.h"

#include "ir/descriptor.h"

#define RULE "simplify"

typedef struct {
  Graph *graph;
  Substitutions substitutions;
  bool *is_stale; // by the id of a node that was there at the start
} Substituter;

static Extent substitute(void *state, Extent extent) {
  const Substitutions all = ((const Substituter *)state)->substitutions;
  for (int i = 0; i < all.count; i++)
    extent = extent_substitute(extent, all.items[i].symbol, all.items[i].replacement);
  return extent;
}

static Shape substituted(Substituter *s, Shape shape) {
  shape_map(&shape, &(ExtentMap){s->graph->cx, substitute, s});
  return shape;
}

static bool is_replaced(Substituter *s, const Symbol *symbol) {
  return substitute(s, symbol->extent) != symbol->extent;
}

static bool mentions_any(Substituter *s, const Node *node) {
  const SymbolList symbols = node_symbols(s->graph->cx, node);
  for (int i = 0; i < symbols.count; i++)
    if (is_replaced(s, symbols.items[i])) return true;
  return false;
}

static Value *build_respelled(Builder *b, Value *x, Shape shape) {
  return build_slice(b, x, shape_filled(shape.rank, 0), shape_filled(shape.rank, 1), shape);
}

static void respell_input(Substituter *s, Value *input) {
  if (!input->first_use) return;
  Builder b = {s->graph, s->graph->body, s->graph->body->first, input->first_use->node->origins,
               RULE};
  Value *view = build_respelled(&b, input, substituted(s, input->shape));
  if (view == input) return;
  value_replace(input, view);
  if (view->producer) node_set_input(view->producer, 0, input); // it has none if it is empty
  view->name = NULL;
}

static void respell_in_place(Substituter *s, Values values) {
  for (int i = 0; i < values.count; i++)
    values.items[i]->shape = substituted(s, values.items[i]->shape);
}

// The node is built anew, so that what no longer varies is folded. Should it then spell an extent
// in another way than its readers will, a slice makes up for that.
static void rebuild(Substituter *s, Node *node) {
  Builder b = builder_at(s->graph, node, RULE);
  const Values outputs = build_node(&b, node->primitive, &node->as, node->inputs);
  for (int i = 0; i < outputs.count; i++) {
    Value *old = node_output(node, i);
    Value *fresh = build_respelled(&b, outputs.items[i], substituted(s, old->shape));
    FOR_EACH_USE (use, old) s->is_stale[use->node->id] |= fresh->constant != NULL;
    value_replace(old, fresh);
  }
  node_remove(node);
}

static void substitute_in_node(Substituter *s, Node *node) {
  const Descriptor *descriptor = node_descriptor(node);
  if (descriptor->map_extents)
    descriptor->map_extents(&node->as, &(ExtentMap){s->graph->cx, substitute, s});
  if (node->regions[0]) {
    respell_in_place(s, node->regions[0]->parameters);
    respell_in_place(s, node->outputs);
  } else if (node->outputs.count && !descriptor->has_effect) {
    rebuild(s, node);
  }
}

// A dimension keeps its value, so a requirement may go on naming it, as the user does.
static void substitute_in_requirements(Substituter *s, Region *region) {
  const Requirements old = region->requirements;
  region->requirements = (Requirements){0};
  for (int i = 0; i < old.count; i++) {
    Requirement r = old.items[i];
    for (int k = 0; k < s->substitutions.count; k++) {
      const Substitution *one = &s->substitutions.items[k];
      if (one->symbol->kind != SYMBOL_MEASURED) continue;
      r.left = extent_substitute(r.left, one->symbol, one->replacement);
      r.right = extent_substitute(r.right, one->symbol, one->replacement);
    }
    if (!(r.equal ? extent_same(r.left, r.right) : extent_at_most(r.left, r.right)))
      region_require(s->graph->cx, region, r);
  }
}

static void remove_measure(Substituter *s, Node *measure) {
  Builder b = builder_at(s->graph, measure, RULE);
  Value *size = node_output(measure, 0);
  if (size->first_use)
    value_replace(size,
                  build_extent(&b, size->type, substitute(s, node_measures(measure)->extent)));
  node_remove(measure);
}

static void substitute_in_graph(Context *cx, void *state) {
  Substituter *s = state;
  Graph *graph = s->graph;
  const Nodes nodes = graph_nodes(graph);
  s->is_stale = NEW_ARRAY(cx, bool, graph->node_count);
  for (int i = 0; i < nodes.count; i++)
    s->is_stale[nodes.items[i]->id] = mentions_any(s, nodes.items[i]);
  for (int i = 0; i < graph->body->parameters.count; i++)
    respell_input(s, graph->body->parameters.items[i]);
  for (int i = 0; i < nodes.count; i++) {
    Node *node = nodes.items[i];
    if (node_is_yield(node))
      substitute_in_requirements(s, node->parent);
    else if (node_measures(node) && is_replaced(s, node_measures(node)))
      remove_measure(s, node);
    else if (s->is_stale[node->id])
      substitute_in_node(s, node);
  }
  graph_verify(graph, RULE);
}

bool graph_substitute(Graph *graph, Substitutions substitutions) {
  if (!substitutions.count) return false;
  Context *cx = graph->cx;
  const char *const place = cx->place;
  const PoolMark mark = pool_mark(cx);
  const Status trial =
      context_try(cx, substitute_in_graph, &(Substituter){graph_clone(graph), substitutions});
  pool_rewind(cx, mark);
  cx->place = place;
  if (trial == STATUS_OK) substitute_in_graph(cx, &(Substituter){graph, substitutions});
  return trial == STATUS_OK;
}
