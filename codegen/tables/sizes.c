// Writes the tables of the sizes that vary: their ranges, where a run gets each, and what they must
// satisfy.
#include "codegen/tables/requirements.h"
#include "codegen/tables/writer.h"
#include "ir/extent/ceiling.h"
#include "ir/varying.h"

#include <inttypes.h>

static const char *first_axis(Context *cx, const TensorList *inputs, const Symbol *symbol) {
  for (int i = 0; i < inputs->tensors.count; i++) {
    const Shape *shape = &inputs->tensors.items[i].value->shape;
    for (int axis = 0; axis < shape->rank; axis++)
      if (shape->dims[axis] == symbol->extent) return pool_format(cx, "%d, %d", i, axis);
  }
  return "-1, -1";
}

static bool shapes_any(Context *cx, const TensorList *list, const Symbol *symbol) {
  SymbolList symbols = {0};
  for (int i = 0; i < list->tensors.count; i++) {
    const Shape *shape = &list->tensors.items[i].value->shape;
    for (int axis = 0; axis < shape->rank; axis++)
      extent_collect_symbols(cx, shape->dims[axis], &symbols);
  }
  for (int i = 0; i < symbols.count; i++)
    if (symbols.items[i] == symbol) return true;
  return false;
}

static void write_symbols(Tables *tables, const Boundary *boundary) {
  Context *cx = tables->cx;
  const SymbolList symbols = symbols_list(tables->plan->graph->symbols);
  for (int i = 0; i < symbols.count; i++) {
    const Symbol *symbol = symbols.items[i];
    tables_add_row(tables, "%s, %" PRId64 ", %" PRId64 ", %d", quote_for_c(cx, symbol->name),
                   symbol->least, symbol->largest, symbol->kind == SYMBOL_MEASURED);
  }
  tables_finish(tables, "arenac_dimension", "dimensions", "shapes.dimensions",
                "name, least, largest, depends on the data");
  tables_set_member(tables, "shapes.dimension_count", symbols.count);

  for (int i = 0; i < symbols.count; i++) {
    const Symbol *symbol = symbols.items[i];
    const Extent ceiling = extent_max(extent_ceiling(symbol->ceiling), symbol->least);
    const bool is_certain =
        symbol->kind == SYMBOL_DIMENSION || region_find_measure(tables->plan->graph->body, symbol);
    const Extent next = graph_next_length(tables->plan->graph, symbol);
    const bool is_length = next != symbol->extent;
    tables_add_row(tables, "%s, %s, %d, %d, %d, %d, %s",
                   first_axis(cx, &boundary->lists[LIST_INPUTS], symbol),
                   tables_extent(tables, ceiling), symbol->is_bounded,
                   shapes_any(cx, &boundary->lists[LIST_STATES], symbol), is_certain, is_length,
                   tables_extent(tables, is_length ? next : 0));
  }
  tables_finish(tables, "AcSizeInfo", "sizes", "sizes",
                "input, axis, ceiling, bounded, shapes a state, certain, is a length, next");
}

// The model's order, without any trip.
static Extents indices_in_order(const Tables *tables, SymbolList symbols) {
  const SymbolList all = symbols_list(tables->plan->graph->symbols);
  Extents indices = {0};
  for (int index = 0; index < all.count; index++)
    for (int i = 0; i < symbols.count; i++)
      if (symbols.items[i] == all.items[index]) PUSH(tables->cx, &indices, index);
  return indices;
}

static void add_requirement(Tables *tables, const SizeTest *test) {
  Context *cx = tables->cx;
  const Symbol *measured = test->measured;
  const Requirement requirement =
      measured ? (Requirement){measured->least, measured->ceiling, .message = ""}
               : test->requirement;
  const SymbolList symbols =
      measured ? (SymbolList){&measured, 1} : requirement_symbols(cx, &requirement);
  const Extents indices = indices_in_order(tables, symbols);
  const char *left = tables_extent(tables, requirement.left);
  const char *right = tables_extent(tables, requirement.right);
  tables_add_row(tables, "AC_REQUIRES_%s, %s, %s, %s, %s, %d, %s", measured ? "RANGE" : "SIZES",
                 left, right, requirement.equal ? "true" : "false",
                 quote_for_c(cx, requirement.message), indices.count,
                 tables_list(tables, indices.items, indices.count));
}

void tables_write_sizes(Tables *tables, const Boundary *boundary) {
  const SizeTests tests = size_tests(tables->plan);
  write_symbols(tables, boundary);
  int before_the_run = 0;
  bool measures = false;
  for (int i = 0; i < tests.count; i++) {
    add_requirement(tables, &tests.items[i]);
    before_the_run += tests.items[i].after < 0;
    measures |= tests.items[i].measured != NULL;
  }
  tables_finish_counted(tables, "AcRequirement", "requirement",
                        "kind, left, right, equal, message, sizes");
  tables_set_member(tables, "host_requirement_count", before_the_run);
  tables_set_member(tables, "measures", measures);
}
