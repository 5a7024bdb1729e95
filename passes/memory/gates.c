#include "passes/memory/gates.h"

#include "ir/varying.h"

typedef struct {
  Context *cx;
  const Node **gates; // by node id
  int *position;      // by the id of a measure, within its region
} Finder;

static const Node *later(const Finder *f, const Node *a, const Node *b) {
  if (!a || !b) return a ? a : b;
  return f->position[a->id] > f->position[b->id] ? a : b;
}

static const Node *gate_of_reads(const Finder *f, const Node *node) {
  const Values reads = node_reads(f->cx, node);
  const Node *gate = NULL;
  for (int i = 0; i < reads.count; i++) {
    const Node *maker = reads.items[i]->producer;
    if (!maker || maker->parent != node->parent) continue;
    if (node_measures(maker)) gate = later(f, gate, maker);
    if (primitive_is_view(maker->primitive)) gate = later(f, gate, f->gates[maker->id]);
  }
  return gate;
}

// By symbol: whether one of the region's requirements mentions it.
static const bool *required_symbols(Graph *graph, const Region *region) {
  bool *required = NEW_ARRAY(graph->cx, bool, symbols_list(graph->symbols).count);
  for (int i = 0; i < region->requirements.count; i++) {
    const SymbolList symbols = requirement_symbols(graph->cx, &region->requirements.items[i]);
    for (int k = 0; k < symbols.count; k++)
      if (symbols.items[k]->kind == SYMBOL_MEASURED) required[symbols.items[k]->index] = true;
  }
  return required;
}

static void gate_region(const Finder *f, Graph *graph, const Region *region) {
  const bool *required = region->measures ? required_symbols(graph, region) : NULL;
  const Node *barrier = NULL;
  int measures = 0;
  FOR_EACH_NODE (node, region) {
    for (int i = 0; i < 2 && node->regions[i]; i++) gate_region(f, graph, node->regions[i]);
    if (!required) continue;
    if (measures) {
      const bool varies = node->regions[0] || node_varies(f->cx, node);
      f->gates[node->id] = later(f, gate_of_reads(f, node), varies ? barrier : NULL);
    }
    if (!node_measures(node)) continue;
    f->position[node->id] = measures++;
    if (required[node_measures(node)->index]) barrier = node;
  }
}

const Node **find_gates(Graph *graph) {
  Context *cx = graph->cx;
  const Finder f = {cx, NEW_ARRAY(cx, const Node *, graph->node_count),
                    NEW_ARRAY(cx, int, graph->node_count)};
  gate_region(&f, graph, graph->body);
  return f.gates;
}

void hold_views_at_gates(Graph *graph, const Region *region, const Node *const *gates) {
  if (!region->measures) return;
  bool *is_open = NEW_ARRAY(graph->cx, bool, graph->node_count);
  Nodes held = {0};
  FOR_EACH_NODE (node, region) {
    const Node *gate = gates[node->id];
    if (gate && !is_open[gate->id]) PUSH(graph->cx, &held, node);
    if (!node_measures(node)) continue;
    is_open[node->id] = true;
    Node *after = node->next;
    for (int i = 0; i < held.count; i++)
      if (gates[held.items[i]->id] == node) node_move_before(held.items[i], after);
  }
}
