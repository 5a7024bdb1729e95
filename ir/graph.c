#include "ir/graph.h"

#include "ir/descriptor.h"

#include <string.h>

Graph *graph_new(Context *cx, const char *name) {
  Graph *graph = NEW(cx, Graph);
  graph->cx = cx;
  graph->name = name;
  graph->body = region_new(graph);
  return graph;
}

static Value *value_new(Graph *graph, DType type, Shape shape) {
  Value *value = NEW(graph->cx, Value);
  *value = (Value){.id = graph->value_count++, .type = type, .shape = shape};
  return value;
}

Value *graph_constant(Graph *graph, const Tensor *tensor) {
  Value *value = value_new(graph, tensor->type, tensor->layout.shape);
  value->constant = tensor;
  return value;
}

const GraphState *graph_state_of_input(const Graph *graph, int input) {
  for (int i = 0; i < graph->states.count; i++)
    if (graph->states.items[i].input == input) return &graph->states.items[i];
  return NULL;
}

const GraphState *graph_state_of_result(const Graph *graph, int result) {
  for (int i = 0; i < graph->states.count; i++)
    if (graph->states.items[i].result == result) return &graph->states.items[i];
  return NULL;
}

Extent graph_next_length(const Graph *graph, const Symbol *dimension) {
  for (int i = 0; i < graph->states.count; i++)
    if (graph->states.items[i].length == dimension)
      return region_results(graph->body).items[graph->states.items[i].result]->shape.dims[0];
  return dimension->extent;
}

bool graph_carries(const Graph *graph) {
  for (int i = 0; i < graph->states.count; i++)
    if (graph->states.items[i].role == STATE_CARRIED) return true;
  return false;
}

bool graph_grows(const Graph *graph) {
  for (int i = 0; i < graph->states.count; i++)
    if (graph->states.items[i].length) return true;
  return false;
}

int64_t graph_carried_bytes(const Graph *graph, const Symbol *length_or_null) {
  int64_t bytes = 0;
  for (int i = 0; i < graph->states.count; i++) {
    const GraphState *state = &graph->states.items[i];
    if (length_or_null ? state->length == length_or_null : state->role == STATE_CARRIED)
      bytes += value_bytes(graph->body->parameters.items[state->input]);
  }
  return bytes;
}

int64_t graph_position_bytes(const Graph *graph, const Symbol *length) {
  return graph_carried_bytes(graph, length) / max_i64(length->largest, 1);
}

bool graph_trains(const Graph *graph) {
  for (int i = 0; i < graph->states.count; i++)
    if (graph->states.items[i].role == STATE_WEIGHT) return true;
  return false;
}

const GraphState *graph_state_of_value(const Graph *graph, const Value *value) {
  return value->parameter_of == graph->body ? graph_state_of_input(graph, value->slot) : NULL;
}

Value *graph_add_state(Graph *graph, const char *name, DType type, Shape shape, GraphState state) {
  const Values taken = graph->body->parameters;
  for (int i = 0; i < taken.count; i++)
    if (strcmp(value_name(taken.items[i]), name) == 0)
      fail(graph->cx, "a training step needs the name '%s', which a tensor of the model has",
           quote_for_terminal(graph->cx, name));
  Value *parameter = region_add_parameter(graph, graph->body, type, shape);
  parameter->name = name;
  state.input = parameter->slot;
  PUSH(graph->cx, &graph->states, state);
  return parameter;
}

Region *region_new(Graph *graph) { return NEW(graph->cx, Region); }

Value *region_add_parameter(Graph *graph, Region *region, DType type, Shape shape) {
  shape_check(graph->cx, shape);
  Value *value = value_new(graph, type, shape);
  value->parameter_of = region;
  value->slot = region->parameters.count;
  PUSH(graph->cx, &region->parameters, value);
  return value;
}

Value *node_add_output(Graph *graph, Node *node, DType type, Shape shape) {
  Value *value = value_new(graph, type, shape);
  value->producer = node;
  value->slot = node->outputs.count;
  PUSH(graph->cx, &node->outputs, value);
  return value;
}

static void collect_nodes(Context *cx, const Region *region, Nodes *out) {
  FOR_EACH_NODE (node, region) {
    PUSH(cx, out, node);
    for (int i = 0; i < 2 && node->regions[i]; i++) collect_nodes(cx, node->regions[i], out);
  }
}

Nodes graph_nodes(Graph *graph) {
  Nodes nodes = {0};
  collect_nodes(graph->cx, graph->body, &nodes);
  return nodes;
}

const char *node_name(const Node *node) {
  return node->origins.count ? node->origins.items[0]->name : primitive_name(node->primitive);
}

const char *node_module(const Node *node) {
  for (int i = 0; i < node->origins.count; i++)
    if (node->origins.items[i]->module) return node->origins.items[i]->module;
  return NULL;
}

const char *node_place(Context *cx, const Node *node) {
  const char *kind =
      node->origins.count ? node->origins.items[0]->op_type : primitive_name(node->primitive);
  return pool_format(cx, "node '%s' (%s)", quote_for_terminal(cx, node_name(node)),
                     quote_for_terminal(cx, kind));
}

const char *value_name(const Value *value) {
  if (value->name) return value->name;
  if (value->producer) return node_name(value->producer);
  return value->constant ? "constant" : "parameter";
}

int64_t value_bytes(const Value *value) {
  return shape_largest_count(value->shape) * dtype_size(value->type);
}

Region *value_region(const Value *value) {
  return value->producer ? value->producer->parent : value->parameter_of;
}

bool value_is_state(const Value *value) {
  const Node *loop = value->parameter_of ? value->parameter_of->owner : NULL;
  return loop && value->slot < loop->as.loop.states;
}

Value *value_lender(const Value *value) {
  if (value->producer)
    return primitive_is_view(value->producer->primitive) ? node_input(value->producer, 0) : NULL;
  const Node *loop = value->parameter_of ? value->parameter_of->owner : NULL;
  return loop && !value_is_state(value) ? node_input(loop, value->slot) : NULL;
}

Value *value_root(const Value *value) {
  while (value_lender(value)) value = value_lender(value);
  return (Value *)value;
}

static Layout likely_layout(const Value *value, int hops) {
  const Node *view = value->producer;
  if (hops > 0 && view && primitive_is_view(view->primitive)) {
    const Layout input = likely_layout(node_input(view, 0), hops - 1);
    Layout layout;
    if (view_apply(view, &input, &layout)) return layout;
  }
  return layout_row_major(value->shape);
}

Layout value_likely_layout(const Value *value) {
  enum { MOST_VIEWS = 8 };
  return likely_layout(value, MOST_VIEWS);
}

bool value_is_result(const Value *value) {
  FOR_EACH_USE (use, value)
    if (node_is_yield(use->node)) return true;
  return false;
}

Node *value_only_user(const Value *value) {
  FOR_EACH_USE (use, value)
    if (use->node != value->first_use->node) return NULL;
  return value->first_use ? value->first_use->node : NULL;
}

Value *value_at_largest(const Value *value) {
  const Node *slice = value->producer;
  if (!slice || slice->primitive != PRIM_SLICE) return value->constant ? (Value *)value : NULL;
  Value *whole = node_input(slice, 0);
  const int rank = value->shape.rank;
  const bool is_prefix = whole && whole->constant &&
                         shape_equal(whole->shape, shape_largest(value->shape)) &&
                         shape_equal(slice->as.slice.starts, shape_filled(rank, 0)) &&
                         shape_equal(slice->as.slice.steps, shape_filled(rank, 1));
  return is_prefix ? whole : NULL;
}

bool value_is_number(const Value *value, double *out) {
  Scalar scalar;
  if (value) value = value_at_largest(value);
  if (!value || !tensor_is_uniform(value->constant, &scalar)) return false;
  if (out) *out = scalar_cast(value->type, TYPE_F64, scalar).f;
  return true;
}

void node_set_input(Node *node, int slot, Value *value) {
  Use *use = &node->uses[slot];
  Value *old = node_input(node, slot);
  if (old) {
    *(use->previous ? &use->previous->next : &old->first_use) = use->next;
    *(use->next ? &use->next->previous : &old->last_use) = use->previous;
    old->use_count--;
  }
  node->inputs.items[slot] = value;
  if (!value) return;
  *use = (Use){node, slot, value->last_use};
  *(value->last_use ? &value->last_use->next : &value->first_use) = use;
  value->last_use = use;
  value->use_count++;
}

static void node_unlink(Node *node) {
  if (node_measures(node)) {
    Node **link = &node->parent->measures;
    while (*link != node) link = &(*link)->next_measure;
    *link = node->next_measure;
  }
  *(node->previous ? &node->previous->next : &node->parent->first) = node->next;
  *(node->next ? &node->next->previous : &node->parent->last) = node->previous;
  node->parent = NULL;
}

void region_insert(Region *region, Node *node, Node *before) {
  if (node_measures(node)) {
    node->next_measure = region->measures;
    region->measures = node;
  }
  node->parent = region;
  node->next = before;
  node->previous = before ? before->previous : region->last;
  *(node->previous ? &node->previous->next : &region->first) = node;
  *(before ? &before->previous : &region->last) = node;
}

void node_move_before(Node *node, Node *anchor) {
  if (node == anchor) return;
  node_unlink(node);
  region_insert(anchor->parent, node, anchor);
}

void value_replace(Value *value, Value *replacement) {
  if (value == replacement) return;
  if (!replacement->name) replacement->name = value->name;
  if (!replacement->lineage && !replacement->constant) replacement->lineage = value->lineage;
  if (!replacement->course && shape_equal(value->shape, replacement->shape))
    replacement->course = value->course;
  while (value->first_use)
    node_set_input(value->first_use->node, value->first_use->slot, replacement);
}

void node_remove(Node *node) {
  for (int i = 0; i < 2 && node->regions[i]; i++)
    while (node->regions[i]->last) node_remove(node->regions[i]->last);
  for (int slot = 0; slot < node->inputs.count; slot++) node_set_input(node, slot, NULL);
  node_unlink(node);
}

static bool has_an_effect(const Node *node) {
  for (int i = 0; i < 2 && node->regions[i]; i++)
    FOR_EACH_NODE (inner, node->regions[i])
      if (has_an_effect(inner)) return true;
  return node_descriptor(node)->has_effect;
}

static bool node_is_dead(const Node *node) {
  for (int i = 0; i < node->outputs.count; i++)
    if (node_output(node, i)->use_count) return false;
  return node->parent && !node_is_yield(node) && !has_an_effect(node);
}

void node_remove_if_dead(Graph *graph, Node *node) {
  Nodes pending = {&node, node != NULL};
  while (pending.count) {
    Node *candidate = pending.items[--pending.count];
    if (!node_is_dead(candidate)) continue;
    const Values reads = node_reads(graph->cx, candidate);
    for (int i = 0; i < reads.count; i++)
      if (reads.items[i]->producer) PUSH(graph->cx, &pending, reads.items[i]->producer);
    node_remove(candidate);
  }
}

static void region_remove_dead(Region *region) {
  for (Node *node = region->last, *previous; node; node = previous) {
    previous = node->previous;
    if (node_is_dead(node))
      node_remove(node);
    else
      for (int i = 0; i < 2 && node->regions[i]; i++) region_remove_dead(node->regions[i]);
  }
}

void graph_remove_dead(Graph *graph) { region_remove_dead(graph->body); }

// Nodes and builders share their lists of origins, so a list is copied before it first grows.
void origins_add(Context *cx, Origins *origins, Origins more) {
  origins->capacity = 0;
  const int known = origins->count;
  for (int i = 0; i < more.count; i++) {
    bool present = false;
    for (int k = known - 1; k >= 0 && !present; k--) present = origins->items[k] == more.items[i];
    if (!present) PUSH(cx, origins, more.items[i]);
  }
  origins->capacity = 0;
}

static bool defined_inside(const Value *value, const Node *node) {
  for (const Region *region = value_region(value); region && region->owner;
       region = region->owner->parent)
    if (region->owner == node) return true;
  return false;
}

static void collect_measures(Context *cx, SymbolList symbols, const Node *outermost, Values *out) {
  for (int i = 0; i < symbols.count; i++) {
    const Node *measure = region_find_measure(outermost->parent, symbols.items[i]);
    if (measure) PUSH(cx, out, node_output(measure, 0));
  }
}

static void collect_reads(Context *cx, const Node *node, const Node *outermost, Values *out) {
  for (int slot = 0; slot < node->inputs.count; slot++) {
    Value *value = node_input(node, slot);
    if (value && !defined_inside(value, outermost)) PUSH(cx, out, value);
  }
  const bool sees_measures = region_sees_measures(outermost->parent);
  if (sees_measures) collect_measures(cx, node_symbols(cx, node), outermost, out);
  for (int i = 0; i < 2 && node->regions[i]; i++) {
    const Requirements requirements = node->regions[i]->requirements;
    for (int k = 0; sees_measures && k < requirements.count; k++)
      collect_measures(cx, requirement_symbols(cx, &requirements.items[k]), outermost, out);
    FOR_EACH_NODE (inner, node->regions[i]) collect_reads(cx, inner, outermost, out);
  }
}

Values node_reads(Context *cx, const Node *node) {
  Values reads = {0};
  collect_reads(cx, node, node, &reads);
  return reads;
}

typedef enum { UNSEEN, WAITING, PLACED } SortState;

// A depth-first walk with its own stack, since chains can be a million nodes long.
static void place_after_inputs(Context *cx, Node *root, Node *end, char *states, Nodes *stack) {
  PUSH(cx, stack, root);
  while (stack->count) {
    Node *node = stack->items[stack->count - 1];
    if (states[node->id] != UNSEEN) {
      if (states[node->id] == WAITING) node_move_before(node, end);
      states[node->id] = PLACED;
      stack->count--;
      continue;
    }
    states[node->id] = WAITING;
    const Values reads = node_reads(cx, node);
    for (int i = reads.count - 1; i >= 0; i--) {
      Node *producer = reads.items[i]->producer;
      if (!producer || producer->parent != node->parent) continue;
      if (states[producer->id] == WAITING) fail(cx, "%s is part of a cycle", node_place(cx, node));
      if (states[producer->id] == UNSEEN) PUSH(cx, stack, producer);
    }
  }
}

void region_sort(Graph *graph, Region *region) {
  const PoolMark mark = pool_mark(graph->cx);
  char *states = NEW_ARRAY(graph->cx, char, graph->node_count);
  Nodes stack = {0};
  // Placed nodes move to the back, so the first node is unplaced until all are placed.
  while (region->first != region->last && states[region->first->id] != PLACED)
    place_after_inputs(graph->cx, region->first, region->last, states, &stack);
  pool_rewind(graph->cx, mark);
}
