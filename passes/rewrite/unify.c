#include "passes/rewrite/unify.h"

#include "ir/varying.h"
#include "passes/rewrite/substitute.h"

static bool mentions(Context *cx, Extent extent, const Symbol *symbol) {
  SymbolList symbols = {0};
  extent_collect_symbols(cx, extent, &symbols);
  for (int i = 0; i < symbols.count; i++)
    if (symbols.items[i] == symbol) return true;
  return false;
}

// A state's next value must be spelled as its input is.
static bool may_replace(const Graph *graph, const Symbol *symbol) {
  for (int i = 0; i < graph->states.count; i++) {
    const Shape *shape = &graph->body->parameters.items[graph->states.items[i].input]->shape;
    if (mentions(graph->cx, shape_count(*shape), symbol)) return false;
  }
  return symbol->kind == SYMBOL_DIMENSION;
}

// Dimensions that equal something else

static Extent after(Substitutions substitutions, Extent extent) {
  for (int i = 0; i < substitutions.count; i++)
    extent = extent_substitute(extent, substitutions.items[i].symbol,
                               substitutions.items[i].replacement);
  return extent;
}

static bool try_to_replace(const Graph *graph, Extent old, Extent replacement,
                           Substitutions *found) {
  const Symbol *symbol = extent_symbol(old);
  if (!symbol || !may_replace(graph, symbol) || extent_largest(replacement) > symbol->largest ||
      extent_mentions(replacement, SYMBOL_MEASURED) || mentions(graph->cx, replacement, symbol))
    return false;
  PUSH(graph->cx, found, (Substitution){symbol, replacement});
  return true;
}

static Substitutions find_equals(const Graph *graph) {
  Substitutions found = {0};
  const Requirements requirements = graph->body->requirements;
  for (const Requirement *r = requirements.items; r < requirements.items + requirements.count;
       r++) {
    const Extent left = after(found, r->left), right = after(found, r->right);
    if (r->equal && !try_to_replace(graph, left, right, &found))
      try_to_replace(graph, right, left, &found);
  }
  return found;
}

// Dimensions that go in steps

static Requirements equations_in(const Graph *graph, const Symbol *symbol) {
  Requirements equations = {0};
  for (int i = 0; i < graph->body->requirements.count; i++) {
    const Requirement *requirement = &graph->body->requirements.items[i];
    const SymbolList symbols = requirement_symbols(graph->cx, requirement);
    if (requirement->equal && symbols.count == 1 && symbols.items[0] == symbol)
      PUSH(graph->cx, &equations, *requirement);
  }
  return equations;
}

static bool solves(Requirements equations, RunSizes sizes) {
  for (int i = 0; i < equations.count; i++)
    if (extent_at(equations.items[i].left, sizes) != extent_at(equations.items[i].right, sizes))
      return false;
  return true;
}

// The dimension, rounded down to the steps in which its equations' solutions go.
static Extent in_steps(const Graph *graph, const Symbol *symbol) {
  enum { MOST_TRIED = 1 << 20 };
  const Requirements equations = equations_in(graph, symbol);
  if (!equations.count || symbol->largest - symbol->least > MOST_TRIED) return symbol->extent;
  int64_t *sizes = sizes_at_largest(graph), first = -1, step = 0;
  for (int64_t size = symbol->least; size <= symbol->largest && step != 1; size++) {
    sizes[symbol->index] = size;
    if (!solves(equations, (RunSizes){sizes})) continue;
    if (first < 0) first = size;
    step = greatest_divisor(step, size - first);
  }
  if (first < 0) return symbol->extent;
  return extent_mul_add(step, extent_div(extent_sub(symbol->extent, first), step), first);
}

void unify_dimensions(Graph *graph) {
  Substitutions found = find_equals(graph);
  const SymbolList symbols = symbols_list(graph->symbols);
  for (int i = 0; i < symbols.count; i++) {
    const Symbol *symbol = symbols.items[i];
    if (!may_replace(graph, symbol) || after(found, symbol->extent) != symbol->extent) continue;
    const Extent stepped = in_steps(graph, symbol);
    if (stepped != symbol->extent) PUSH(graph->cx, &found, (Substitution){symbol, stepped});
  }
  graph_substitute(graph, found);
}

// Measures

// The later one's range must let through whatever the earlier one's does.
static bool stands_for(const Node *earlier, const Node *later) {
  const Symbol *kept = node_measures(earlier), *dropped = node_measures(later);
  return earlier->parent == later->parent && node_input(earlier, 0) == node_input(later, 0) &&
         kept->least >= dropped->least && kept->largest <= dropped->largest;
}

bool unify_measures(Graph *graph) {
  if (!graph->symbols) return false;
  const Nodes nodes = graph_nodes(graph);
  Nodes kept = {0};
  Substitutions found = {0};
  for (int i = 0; i < nodes.count; i++) {
    Node *node = nodes.items[i];
    if (!node_measures(node)) continue;
    int at = 0;
    while (at < kept.count && !stands_for(kept.items[at], node)) at++;
    if (at == kept.count)
      PUSH(graph->cx, &kept, node);
    else
      PUSH(graph->cx, &found,
           (Substitution){node_measures(node), node_measures(kept.items[at])->extent});
  }
  return graph_substitute(graph, found);
}
