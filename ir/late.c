#include "ir/late.h"

bool graph_has_late_sizes(const Graph *graph) {
  const SymbolList symbols = symbols_list(graph->symbols);
  bool grows = false;
  for (int i = 0; i < symbols.count; i++) {
    if (symbols.items[i]->kind == SYMBOL_MEASURED) return false;
    grows |= graph_next_length(graph, symbols.items[i]) != symbols.items[i]->extent;
  }
  return grows;
}

static bool shapes_a_result(const Graph *graph, const Symbol *symbol) {
  const Values results = region_results(graph->body);
  SymbolList symbols = {0};
  for (int i = 0; i < results.count; i++)
    for (int axis = 0; axis < results.items[i]->shape.rank; axis++)
      extent_collect_symbols(graph->cx, results.items[i]->shape.dims[axis], &symbols);
  for (int i = 0; i < symbols.count; i++)
    if (symbols.items[i] == symbol) return true;
  return false;
}

// The batch and the count of new tokens show in the results, and decide how most steps are
// launched.
static bool is_late(const Graph *graph, const Symbol *symbol) {
  return symbol->kind == SYMBOL_DIMENSION &&
         (graph_next_length(graph, symbol) != symbol->extent || !shapes_a_result(graph, symbol));
}

SymbolList extent_late_symbols(const Graph *graph, Extent extent) {
  SymbolList all = {0}, late = {0};
  if (!extent_varies(extent) || !graph_has_late_sizes(graph)) return late;
  extent_collect_symbols(graph->cx, extent, &all);
  for (int i = 0; i < all.count; i++)
    if (is_late(graph, all.items[i])) PUSH(graph->cx, &late, all.items[i]);
  return late;
}
