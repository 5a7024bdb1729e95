// How a value that the compiler made keeps the names of the model's tensors that it came from.
#include "ir/descriptor.h"

#include <string.h>

enum { MOST_SOURCES = 32 }; // bounds the cost of a long chain of folds

static void add_source(Context *cx, Lineage *lineage, const char *name) {
  if (!name || lineage->tensors.count == MOST_SOURCES) return;
  for (int i = 0; i < lineage->tensors.count; i++)
    if (strcmp(lineage->tensors.items[i], name) == 0) return;
  PUSH(cx, &lineage->tensors, name);
}

static Lineage *lineage_of(Context *cx, Values sources) {
  Lineage *lineage = NEW(cx, Lineage);
  for (int i = 0; i < sources.count; i++) {
    const Value *source = sources.items[i];
    if (!source) continue;
    // A folded constant's own name, such as "Transpose_output_0", says less than its initializer's.
    if (!source->constant || !source->lineage) add_source(cx, lineage, source->name);
    for (int k = 0; source->lineage && k < source->lineage->tensors.count; k++)
      add_source(cx, lineage, source->lineage->tensors.items[k]);
  }
  if (sources.count == 1 && sources.items[0] && sources.items[0]->lineage) {
    lineage->part = sources.items[0]->lineage->part;
    lineage->role = sources.items[0]->lineage->role;
  }
  return lineage->tensors.count ? lineage : NULL;
}

Value *value_derive(Context *cx, Value *value, Values sources) {
  value->lineage = lineage_of(cx, sources);
  return value;
}

// The inputs that a folded result is named after: the largest, and any of a like size. So a scaled
// weight owes nothing to its scale, nor a large mask to the few numbers that describe it.
static Values principal_inputs(Context *cx, const Node *node, const Value *result) {
  enum { LIKE_SIZE = 16 }; // as a ratio
  int64_t largest = 0, total = 0;
  for (int slot = 0; slot < node->inputs.count; slot++) {
    const Value *input = node_input(node, slot);
    const int64_t count = input ? tensor_stored_count(input->constant) : 0;
    largest = max_i64(largest, count);
    total += count;
  }
  Values principal = {0};
  if (total < tensor_stored_count(result->constant) / LIKE_SIZE) return principal;
  for (int slot = 0; slot < node->inputs.count; slot++) {
    Value *input = node_input(node, slot);
    if (input && tensor_stored_count(input->constant) > largest / LIKE_SIZE)
      PUSH(cx, &principal, input);
  }
  return principal;
}

// The positions along its input's `axis` that a view shows, as far as its reach tells.
static Range range_shown(const Node *view, int axis) {
  const Shape shape = node_output(view, 0)->shape;
  for (int own = 0; own < shape.rank; own++) {
    const Reach reach = node_reach(view, own, 0);
    if (reach.axis == axis) return reach_range(&reach, (Range){0, shape.dims[own]});
  }
  return (Range){0, INT64_MAX};
}

// Exporters join weights that the importer then takes apart, such as an LSTM's two directions. This
// is the one part of the join that a view shows, or NULL.
static Value *only_part_shown(Context *cx, const Node *node) {
  const Lineage *input = node_descriptor(node)->view ? node_input(node, 0)->lineage : NULL;
  if (!input || !input->joined_by) return NULL;
  const Bands parts = node_descriptor(input->joined_by)->parts(cx, input->joined_by);
  const Range shown = range_shown(node, parts.items[0].axis);
  for (int i = 0; i < parts.count; i++) {
    const Band *part = &parts.items[i];
    if (extent_at_most(part->start, shown.first) &&
        extent_at_most(shown.end, extent_add(part->start, part->extent)))
      return node_input(input->joined_by, i);
  }
  return NULL;
}

void value_derive_folded(Context *cx, Value *result, const Node *node) {
  Value *part = only_part_shown(cx, node);
  Lineage *lineage = lineage_of(cx, part ? VALUES(part) : principal_inputs(cx, node, result));
  if (lineage && node_descriptor(node)->parts) lineage->joined_by = node;
  result->lineage = lineage;
}

void value_derive_part(Context *cx, Value *value, Value *source, const char *part) {
  Lineage *lineage = lineage_of(cx, VALUES(source));
  if (lineage) lineage->part = pool_format(cx, "%s%s", lineage->part ? lineage->part : "", part);
  value->lineage = lineage;
}

static Lineage *piece_of(Context *cx, Value *source, const char *role) {
  Lineage *lineage = lineage_of(cx, VALUES(source));
  if (lineage) lineage->role = role;
  return lineage;
}

void value_derive_piece(Context *cx, Value *value, Value *source, const char *role) {
  value->lineage = piece_of(cx, source, role);
}

void value_derive_band(Context *cx, Value *value, Value *source, Band band) {
  Lineage *lineage = piece_of(cx, source, "a band of ");
  // A nameless source may be only some of its tensor's columns.
  if (lineage && source->name) lineage->band = pool_copy(cx, &band, 1, sizeof band);
  value->lineage = lineage;
}

// The root that a view merely rearranges, if nothing on the way there has a name. Or else NULL.
static Value *nameless_root(const Value *view) {
  Value *value = (Value *)view;
  while (value->producer && node_descriptor(value->producer)->invert) {
    value = value_lender(value);
    if (value->name) return NULL;
  }
  return value != view && !value_lender(value) && !value->constant ? value : NULL;
}

void graph_derive_nameless_roots(Graph *graph) {
  const Nodes nodes = graph_nodes(graph);
  for (int i = 0; i < nodes.count; i++) {
    Value *view = nodes.items[i]->outputs.count ? node_output(nodes.items[i], 0) : NULL;
    Value *root = view && view->name ? nameless_root(view) : NULL;
    if (root) value_derive(graph->cx, root, VALUES(root, view));
  }
}

const char *weight_name(Context *cx, const Value *constant) {
  enum { SHOWN = 2 };
  const Lineage *lineage = constant->lineage;
  if (!lineage) return constant->name;
  Text name = text_new(cx);
  for (int i = 0; i < lineage->tensors.count && i < SHOWN; i++)
    text_print(&name, "%s%s", i ? "+" : "", lineage->tensors.items[i]);
  if (lineage->tensors.count > SHOWN) text_print(&name, "+...");
  if (lineage->part) text_print(&name, "%s", lineage->part);
  return text_string(&name);
}

// A loop does the work of many nodes, so its state is better known by the value that it starts as.
static const Value *forerunner(const Value *value) {
  const Node *loop = value_is_state(value) ? value->parameter_of->owner : value->producer;
  if (!loop || value->slot >= loop_states(loop)) return value_lender(value);
  const Value *first = node_input(loop, value->slot);
  return first->constant ? NULL : first;
}

const Value *value_known_as(const Value *value) {
  while (!value->name && !value->lineage && forerunner(value)) value = forerunner(value);
  return value;
}

const char *value_phrase(Context *cx, const Value *value) {
  if (value->constant) return weight_name(cx, value) ? weight_name(cx, value) : "a constant";
  const Value *known = value_known_as(value);
  const char *share = value_bytes(value) < value_bytes(known) ? "part of " : "";
  if (known->name) return pool_format(cx, "%s%s", share, known->name);
  if (known->lineage)
    return pool_format(cx, "%s%s%s", share, known->lineage->role ? known->lineage->role : "",
                       known->lineage->tensors.items[0]);
  if (known->constant) return pool_format(cx, "%sa constant", share);
  if (known->producer)
    return pool_format(cx, "%sa result of %s", share, node_name(known->producer));
  const Node *loop = known->parameter_of->owner;
  return loop ? pool_format(cx, "%sa state of %s", share, node_name(loop)) : "an input";
}
