#include "ir/evaluate.h"

#include "ir/descriptor.h"

typedef struct {
  Context *cx;
  const Tensor **tensors; // by value id
  const Watcher *watcher;
  int64_t *trips; // of each loop that is running, outermost first
  int depth;
  int64_t *sizes; // by symbol, NULL if nothing varies
} Evaluator;

static RunSizes sizes_now(const Evaluator *e) {
  return (RunSizes){e->sizes, e->depth ? e->trips[0] : 0};
}

static Tensors run_region(Evaluator *e, const Region *region, Tensors arguments);

static Tensors new_outputs(Context *cx, const Node *node) {
  Tensors outputs = {0};
  for (int i = 0; i < node->outputs.count; i++)
    PUSH(cx, &outputs, tensor_new(cx, node_output(node, i)->type, node_output(node, i)->shape));
  return outputs;
}

static Tensors gather_tensors(const Evaluator *e, Values values) {
  Tensors tensors = {NEW_ARRAY(e->cx, const Tensor *, values.count), values.count};
  for (int i = 0; i < values.count; i++) {
    const Value *value = values.items[i];
    if (value) tensors.items[i] = value->constant ? value->constant : e->tensors[value->id];
  }
  return tensors;
}

// Builds the node's decomposition as a graph of its own, and runs that.
static Tensors evaluate_decomposed(Context *cx, const Node *node, Tensors inputs) {
  const Tensors outputs = new_outputs(cx, node);
  const PoolMark mark = pool_mark(cx);
  Graph *graph = graph_new(cx, "");
  Node detached = *node;
  detached.inputs = (Values){NEW_ARRAY(cx, Value *, inputs.count), inputs.count};
  Tensors arguments = {0};
  for (int slot = 0; slot < inputs.count; slot++) {
    const Value *input = node_input(node, slot);
    if (!input) continue;
    detached.inputs.items[slot] =
        region_add_parameter(graph, graph->body, input->type, input->shape);
    PUSH(cx, &arguments, inputs.items[slot]);
  }
  Builder b = {graph, graph->body};
  build_yield(&b, build_decomposed(&b, &detached));
  const Tensors results = evaluate_graph(graph, arguments, NULL);
  for (int i = 0; i < outputs.count; i++) tensor_copy(outputs.items[i], results.items[i]);
  pool_rewind(cx, mark);
  return outputs;
}

// The attributes of a band with no rows need make no sense.
static bool makes_nothing(const Node *node) {
  for (int i = 0; i < node->outputs.count; i++)
    if (shape_count(node_output(node, i)->shape) != 0) return false;
  return node->outputs.count > 0;
}

Tensors evaluate_node(Context *cx, const Node *node, Tensors inputs) {
  if (makes_nothing(node)) return new_outputs(cx, node);
  Tensors outputs = {0};
  const Descriptor *descriptor = node_descriptor(node);
  const Tensor *result = descriptor->evaluate ? descriptor->evaluate(cx, node, inputs.items) : NULL;
  if (node->outputs.count == 0) return outputs;
  if (!result) return evaluate_decomposed(cx, node, inputs);
  PUSH(cx, &outputs, result);
  return outputs;
}

static const Tensor *row_of(Context *cx, const Tensor *stack, int64_t row) {
  return tensor_view(cx, stack, layout_pick(&stack->layout, 0, row));
}

// A trip's results may be views of the states, so they pass through a second set of tensors.
static void run_trip(Evaluator *e, const Node *node, Tensors inputs, Tensors outputs,
                     int64_t trip) {
  Context *cx = e->cx;
  const int states = node->as.loop.states;
  Tensors arguments = {0};
  for (int i = 0; i < inputs.count; i++) {
    if (i >= states) {
      PUSH(cx, &arguments, row_of(cx, inputs.items[i], trip));
      continue;
    }
    PUSH(cx, &arguments, tensor_new(cx, outputs.items[i]->type, outputs.items[i]->layout.shape));
    tensor_copy(arguments.items[i], outputs.items[i]);
  }
  const Tensors results = run_region(e, node->regions[0], arguments);
  for (int i = 0; i < results.count; i++)
    tensor_copy(i < states ? outputs.items[i] : row_of(cx, outputs.items[i], trip),
                results.items[i]);
}

static Tensors run_loop(const Evaluator *outer, const Node *node, Tensors inputs) {
  Evaluator e = *outer;
  e.trips = NEW_ARRAY(e.cx, int64_t, ++e.depth);
  for (int i = 0; i < outer->depth; i++) e.trips[i] = outer->trips[i];
  const LoopAttributes *loop = &node->as.loop;
  const Tensors outputs = new_outputs(e.cx, node);
  for (int i = 0; i < loop->states; i++) tensor_copy(outputs.items[i], inputs.items[i]);
  for (int64_t trip = 0; trip < extent_number(loop->trips); trip++) {
    if (loop->conditional && !tensor_get(outputs.items[0], 0).u) break;
    const PoolMark mark = pool_mark(e.cx);
    e.trips[outer->depth] = trip;
    run_trip(&e, node, inputs, outputs, trip);
    pool_rewind(e.cx, mark);
  }
  return outputs;
}

static Tensors run_node(Evaluator *e, const Node *node) {
  const Tensors inputs = gather_tensors(e, node->inputs);
  if (e->sizes) node = node_in_run(e->cx, node, sizes_now(e));
  if (node_is_loop(node)) return run_loop(e, node, inputs);
  if (node->regions[0])
    return run_region(e, node->regions[tensor_get(inputs.items[0], 0).u ? 0 : 1], (Tensors){0});
  if (!node_descriptor(node)->follows_trips) return evaluate_node(e->cx, node, inputs);
  Node this_trip = *node;
  const Band *band = &node->as.band;
  if (e->depth)
    this_trip.as.band.start = extent_mul_add(e->trips[e->depth - 1], band->advance, band->start);
  return evaluate_node(e->cx, &this_trip, inputs);
}

// Only a value that nothing can hold a view of is released early, and only after its one reader.
// The output of a node with two branches is whatever tensor the branch gave.
static void release_inputs(const Evaluator *e, const Node *node) {
  if (primitive_is_view(node->primitive)) return;
  for (int slot = 0; slot < node->inputs.count; slot++) {
    const Value *value = node_input(node, slot);
    const Node *producer = value ? value->producer : NULL;
    if (!producer || value->use_count != 1 || producer->parent != node->parent ||
        primitive_is_view(producer->primitive) || producer->regions[1])
      continue;
    const Tensor *tensor = e->tensors[value->id];
    pool_release(e->cx, tensor->data, tensor_stored_count(tensor),
                 (size_t)dtype_size(tensor->type));
  }
}

static void offer_to_amend(const Evaluator *e, const Node *node, Tensors outputs) {
  if (!e->watcher || !e->watcher->amend) return;
  const Node *in_run = e->sizes ? node_in_run(e->cx, node, sizes_now(e)) : node;
  e->watcher->amend(e->watcher->state, &(Evaluated){node, in_run, gather_tensors(e, node->inputs),
                                                    outputs, e->trips, e->depth});
}

static void show(const Evaluator *e, const Value *value, const Tensor *tensor) {
  const Watcher *watcher = e->watcher;
  if (!watcher) return;
  if (e->depth == 0 && watcher->see) watcher->see(watcher->state, value, tensor);
  if (e->depth > 0 && watcher->see_in_loop)
    watcher->see_in_loop(watcher->state, value, tensor, e->trips, e->depth);
}

// Tests what falls due after `measure`, or on entering the region if that is NULL.
static void test_requirements(const Evaluator *e, const Region *region, const Node *measure) {
  const Requirements due = requirements_due(e->cx, region, measure);
  for (int i = 0; i < due.count; i++) requirement_test(e->cx, &due.items[i], sizes_now(e));
}

static Tensors run_region(Evaluator *e, const Region *region, Tensors arguments) {
  test_requirements(e, region, NULL);
  for (int i = 0; i < arguments.count; i++)
    e->tensors[region->parameters.items[i]->id] = arguments.items[i];
  const char *const place = e->cx->place;
  for (const Node *node = region->first; node != region->last; node = node->next) {
    if (node->origins.count) e->cx->place = node_place(e->cx, node);
    const Tensors outputs = run_node(e, node);
    offer_to_amend(e, node, outputs);
    for (int i = 0; i < outputs.count; i++) {
      e->tensors[node_output(node, i)->id] = outputs.items[i];
      show(e, node_output(node, i), outputs.items[i]);
    }
    if (node_measures(node)) {
      e->sizes[node_measures(node)->index] = tensor_get_int(outputs.items[0], 0);
      test_requirements(e, region, node);
    }
    release_inputs(e, node);
  }
  e->cx->place = place;
  return gather_tensors(e, region_results(region));
}

Tensors evaluate_graph(Graph *graph, Tensors inputs, const Watcher *watcher_or_null) {
  Context *cx = graph->cx;
  const Values parameters = graph->body->parameters;
  if (inputs.count != parameters.count)
    fail(cx, "the model takes %d inputs, not %d", parameters.count, inputs.count);
  Evaluator e = {cx, NEW_ARRAY(cx, const Tensor *, graph->value_count), watcher_or_null};
  if (graph->symbols) e.sizes = sizes_from_inputs(graph, inputs.items);
  for (int i = 0; i < inputs.count; i++) {
    const Value given = {.type = inputs.items[i]->type, .shape = inputs.items[i]->layout.shape};
    expect_shape(cx, &given, parameters.items[i]->type,
                 shape_at(parameters.items[i]->shape, sizes_now(&e)),
                 pool_format(cx, "input %d", i));
  }
  return run_region(&e, graph->body, inputs);
}
