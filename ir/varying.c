#include "ir/varying.h"

#include "ir/descriptor.h"

void shape_map(Shape *shape, const ExtentMap *map) {
  for (int axis = 0; axis < shape->rank; axis++) extent_map(&shape->dims[axis], map);
}

static void visit_shapes(Values values, const ExtentMap *map) {
  for (int i = 0; i < values.count; i++) {
    if (!values.items[i]) continue;
    Shape shape = values.items[i]->shape;
    shape_map(&shape, map);
  }
}

typedef struct {
  Context *cx;
  SymbolList symbols;
} Collector;

static Extent collect(void *state, Extent extent) {
  Collector *collector = state;
  extent_collect_symbols(collector->cx, extent, &collector->symbols);
  return extent;
}

SymbolList node_symbols(Context *cx, const Node *node) {
  Collector collector = {cx};
  const ExtentMap map = {cx, collect, &collector};
  Attributes as = node->as;
  if (node_descriptor(node)->map_extents) node_descriptor(node)->map_extents(&as, &map);
  visit_shapes(node->inputs, &map);
  visit_shapes(node->outputs, &map);
  return collector.symbols;
}

bool node_varies(Context *cx, const Node *node) { return node_symbols(cx, node).count > 0; }

static Extent number_in_run(void *sizes, Extent extent) {
  return extent_at(extent, *(const RunSizes *)sizes);
}

static Values values_at(Context *cx, Values values, RunSizes sizes) {
  Values pinned = {NEW_ARRAY(cx, Value *, values.count), values.count};
  for (int i = 0; i < values.count; i++) {
    if (!values.items[i]) continue;
    pinned.items[i] = pool_copy(cx, values.items[i], 1, sizeof(Value));
    pinned.items[i]->shape = shape_at(values.items[i]->shape, sizes);
  }
  return pinned;
}

const Node *node_in_run(Context *cx, const Node *node, RunSizes sizes) {
  Node *pinned = pool_copy(cx, node, 1, sizeof *node);
  if (node_descriptor(node)->map_extents)
    node_descriptor(node)->map_extents(&pinned->as, &(ExtentMap){cx, number_in_run, &sizes});
  pinned->inputs = values_at(cx, node->inputs, sizes);
  pinned->outputs = values_at(cx, node->outputs, sizes);
  return pinned;
}

Node *region_find_measure(const Region *region, const Symbol *symbol) {
  for (; region; region = region->owner ? region->owner->parent : NULL)
    for (Node *measure = region->measures; measure; measure = measure->next_measure)
      if (node_measures(measure) == symbol) return measure;
  return NULL;
}

bool region_sees_measures(const Region *region) {
  while (region && !region->measures) region = region->owner ? region->owner->parent : NULL;
  return region != NULL;
}

int64_t *sizes_from_inputs(const Graph *graph, const Tensor *const *inputs) {
  Context *cx = graph->cx;
  int64_t *sizes = NEW_ARRAY(cx, int64_t, symbols_list(graph->symbols).count);
  // Last to first, so that it is the later of two inputs that is found to disagree.
  for (int i = graph->body->parameters.count - 1; i >= 0; i--) {
    const Shape *shape = &graph->body->parameters.items[i]->shape;
    for (int axis = 0; axis < shape->rank && shape->rank == inputs[i]->layout.shape.rank; axis++) {
      const Symbol *symbol = extent_symbol(shape->dims[axis]);
      if (!symbol) continue;
      const int64_t size = sizes[symbol->index] = tensor_dim(inputs[i], axis);
      if (size < symbol->least || size > symbol->largest)
        fail(cx, "the dimension '%s' is %lld, outside its range of %lld..%lld",
             quote_for_terminal(cx, symbol->name), (long long)size, (long long)symbol->least,
             (long long)symbol->largest);
    }
  }
  return sizes;
}

int64_t *sizes_at_largest(const Graph *graph) {
  const SymbolList symbols = symbols_list(graph->symbols);
  int64_t *sizes = NEW_ARRAY(graph->cx, int64_t, symbols.count);
  for (int i = 0; i < symbols.count; i++) sizes[i] = symbols.items[i]->largest;
  return sizes;
}

// Requirements

SymbolList requirement_symbols(Context *cx, const Requirement *requirement) {
  SymbolList symbols = {0};
  extent_collect_symbols(cx, requirement->left, &symbols);
  extent_collect_symbols(cx, requirement->right, &symbols);
  return symbols;
}

static bool mentions_measured(const Requirement *requirement) {
  return extent_mentions(requirement->left, SYMBOL_MEASURED) ||
         extent_mentions(requirement->right, SYMBOL_MEASURED);
}

// The region's last node that measures one of the requirement's symbols, or NULL.
static const Node *last_measure(Context *cx, const Region *region, const Requirement *requirement) {
  if (!mentions_measured(requirement)) return NULL;
  const SymbolList symbols = requirement_symbols(cx, requirement);
  for (const Node *node = region->last; node; node = node->previous)
    for (int i = 0; node_measures(node) && i < symbols.count; i++)
      if (node_measures(node) == symbols.items[i]) return node;
  return NULL;
}

Requirements requirements_due(Context *cx, const Region *region, const Node *measure) {
  Requirements due = {0};
  for (int i = 0; i < region->requirements.count; i++)
    if (last_measure(cx, region, &region->requirements.items[i]) == measure)
      PUSH(cx, &due, region->requirements.items[i]);
  return due;
}

const char *requirement_text(Context *cx, const Requirement *requirement) {
  return pool_format(cx, "%s %s %s", extent_text(cx, requirement->left),
                     requirement->equal ? "==" : "<=", extent_text(cx, requirement->right));
}

static bool holds(const Requirement *requirement, RunSizes sizes) {
  const int64_t left = extent_at(requirement->left, sizes),
                right = extent_at(requirement->right, sizes);
  return requirement->equal ? left == right : left <= right;
}

const Requirement *requirement_unmet_on_entry(const Graph *graph, const int64_t *sizes) {
  for (int i = 0; i < graph->body->requirements.count; i++) {
    const Requirement *requirement = &graph->body->requirements.items[i];
    if (!mentions_measured(requirement) && !holds(requirement, (RunSizes){sizes}))
      return requirement;
  }
  return NULL;
}

void requirement_test(Context *cx, const Requirement *requirement, RunSizes sizes) {
  if (holds(requirement, sizes)) return;
  const SymbolList symbols = requirement_symbols(cx, requirement);
  Text values = text_new(cx);
  for (int i = 0; i < symbols.count; i++)
    text_print(&values, "%s'%s' is %lld", i ? " and " : "",
               quote_for_terminal(cx, symbols.items[i]->name),
               (long long)extent_at(symbols.items[i]->extent, sizes));
  cx->place = NULL;
  fail(cx, "%s when %s", requirement->message, text_string(&values));
}

void region_require(Context *cx, Region *region, Requirement requirement) {
  const Extent margin = extent_sub(requirement.right, requirement.left);
  for (int i = 0; i < region->requirements.count; i++) {
    const Requirement *known = &region->requirements.items[i];
    const Extent known_margin = extent_sub(known->right, known->left);
    if (known->equal && (known_margin == margin || known_margin == extent_negate(margin))) return;
    // One that waits for other measures might fall due too late to stand in for it.
    const bool as_early =
        !mentions_measured(known) || !extent_varies(extent_sub(margin, known_margin));
    if (!requirement.equal && as_early && extent_at_most(known_margin, margin)) return;
  }
  PUSH(cx, &region->requirements, requirement);
}
