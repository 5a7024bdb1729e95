// The gradients of branches and loops. Each is a node of the same kind, whose region computes the
// forward one's values again and then sweeps them. So a branch keeps nothing, and a loop keeps only
// the states that each trip starts from, which the backward loop reads last to first.
#include "passes/gradient/copy.h"
#include "passes/gradient/sweep.h"

#include "ir/shorthand.h"

// Values from outside

// The active values that a node's regions read from around them. Their tallies are set aside while
// a region is swept, since what it adds to them can leave it only as its results.
typedef struct {
  Values values;
  VECTOR(Tally) tallies;
} Captures;

static Captures set_captures_aside(Sweep *s, const Node *node) {
  Context *cx = s->graph->cx;
  Captures captures = {0};
  for (int i = 0; i < 2 && node->regions[i]; i++) {
    FOR_EACH_NODE (inner, node->regions[i]) {
      const Values reads = node_reads(cx, inner);
      for (int k = 0; k < reads.count; k++) {
        Value *value = reads.items[k];
        if (!is_active(s, value) || value_region(value) == node->regions[i]) continue;
        PUSH(cx, &captures.values, value);
        PUSH(cx, &captures.tallies, *tally_of(s, value));
        *tally_of(s, value) = (Tally){0}; // inactive for now, so that it is listed once
      }
    }
  }
  for (int i = 0; i < captures.values.count; i++)
    tally_of(s, captures.values.items[i])->is_active = true;
  return captures;
}

static void restore_captures(Sweep *s, Builder *b, const Captures *captures, Value *const *more) {
  for (int i = 0; i < captures->values.count; i++) {
    *tally_of(s, captures->values.items[i]) = captures->tallies.items[i];
    add_gradient(s, b, captures->values.items[i], more[i]);
  }
}

// Builds `region` again with `b`, and its backward pass from the gradients of its results.
static void sweep_again(Sweep *s, Builder *b, const Region *region, Values arguments,
                        Value *const *of_results) {
  const Origins origins = b->origins;
  for (int i = 0; i < arguments.count; i++)
    tally_of(s, arguments.items[i])->is_active = is_active(s, region->parameters.items[i]);
  const Values results = build_region_again(b, region, arguments);
  mark_active(s, b->region->first, NULL);
  Node *last = b->region->last;
  for (int i = 0; i < results.count; i++) add_gradient(s, b, results.items[i], of_results[i]);
  sweep_from(s, b, last);
  b->origins = origins;
}

static void take_active(Sweep *s, Builder *b, Values values, Values *out_gradients) {
  for (int i = 0; i < values.count; i++)
    if (is_active(s, values.items[i]))
      PUSH(s->graph->cx, out_gradients, take_dense(s, b, values.items[i]));
}

// Branches

static void sweep_if(Sweep *s, Builder *b, const Node *node) {
  Value *const *of_outputs = take_outputs(s, b, node);
  const Captures captures = set_captures_aside(s, node);
  Region *regions[2];
  for (int i = 0; i < 2; i++) {
    Builder branch = builder_nested(b);
    sweep_again(s, &branch, node->regions[i], (Values){0}, of_outputs);
    Values results = {0};
    take_active(s, &branch, captures.values, &results);
    build_yield(&branch, results);
    regions[i] = branch.region;
  }
  restore_captures(s, b, &captures, build_if(b, node_input(node, 0), regions[0], regions[1]).items);
}

// Loops

// The backward loop's states are, in order: a condition and a count of the trips left, if the
// forward loop may end early; the gradients of its active states; and those of its captures. It
// slices the gradients of the forward stacks, and then whichever forward parameters it reads.
typedef struct {
  Sweep *s;
  Node *forward;
  Builder body;
  int controls;   // 0 or 2
  int states;     // with those
  Values inputs;  // still in forward order; NULL for the controls
  Values results; // the next states, then the gradient of each active slice
  Values kept;    // the forward parameters that its last slices stand for
} Reversal;

static Value *add_parameter(Reversal *r, DType type, Shape shape) {
  return region_add_parameter(r->s->graph, r->body.region, type, shape);
}

static Value *add_state(Reversal *r, Builder *b, const Value *like, Value *initial_or_null) {
  PUSH(b->graph->cx, &r->inputs,
       initial_or_null ? initial_or_null : build_filled(b, like->type, like->shape, 0));
  r->states++;
  return add_parameter(r, like->type, like->shape);
}

static void add_countdown(Reversal *r) {
  Context *cx = r->s->graph->cx;
  add_parameter(r, TYPE_BOOL, SCALAR_SHAPE);
  Value *left = offset_by(&r->body, add_parameter(r, TYPE_I64, SCALAR_SHAPE), -1);
  PUSH(cx, &r->results, less(&r->body, integer(&r->body, 0), left));
  PUSH(cx, &r->results, left);
  for (r->controls = 2; r->states < r->controls; r->states++) PUSH(cx, &r->inputs, NULL);
}

// Removes what was computed again for nothing, and the last parameters that only that read.
static void keep_what_is_read(Reversal *r, Values arguments) {
  Graph *graph = r->s->graph;
  Region *region = r->body.region;
  Nodes nodes = {0};
  FOR_EACH_NODE (node, region) PUSH(graph->cx, &nodes, node);
  for (int i = nodes.count - 1; i >= 0; i--) node_remove_if_dead(graph, nodes.items[i]);
  region->parameters.count -= arguments.count;
  for (int i = 0; i < arguments.count; i++) {
    if (arguments.items[i]->use_count == 0) continue;
    arguments.items[i]->slot = region->parameters.count;
    PUSH(graph->cx, &region->parameters, arguments.items[i]);
    PUSH(graph->cx, &r->kept, r->forward->regions[0]->parameters.items[i]);
  }
}

static void build_backward_body(Reversal *r, Builder *b, Value *const *of_outputs,
                                Captures *captures) {
  Sweep *s = r->s;
  Context *cx = s->graph->cx;
  const Region *region = r->forward->regions[0];
  const Values parameters = region->parameters, results = region_results(region);
  const int states = loop_states(r->forward);
  Value **of_results = NEW_ARRAY(cx, Value *, results.count);
  for (int i = 0; i < states; i++)
    if (is_active(s, parameters.items[i]))
      of_results[i] = add_state(r, b, parameters.items[i], of_outputs[i]);
  // Each trip adds to the gradient so far, in place.
  for (int i = 0; i < captures->values.count; i++) {
    Value *value = captures->values.items[i], **so_far = &captures->tallies.items[i].sum.dense;
    add_gradient(s, &r->body, value, add_state(r, b, value, *so_far));
    *so_far = NULL;
  }
  for (int i = states; i < results.count; i++) {
    if (!of_outputs[i]) continue;
    PUSH(cx, &r->inputs, of_outputs[i]);
    of_results[i] = add_parameter(r, results.items[i]->type, results.items[i]->shape);
  }
  Values arguments = {0};
  for (int i = 0; i < parameters.count; i++)
    PUSH(cx, &arguments, add_parameter(r, parameters.items[i]->type, parameters.items[i]->shape));

  sweep_again(s, &r->body, region, arguments, of_results);
  take_active(s, &r->body, (Values){arguments.items, states}, &r->results);
  take_active(s, &r->body, captures->values, &r->results);
  take_active(s, &r->body, (Values){arguments.items + states, arguments.count - states},
              &r->results);
  build_yield(&r->body, r->results);
  keep_what_is_read(r, arguments);
}

static void insert_at(Context *cx, Values *values, int position, Value *value) {
  PUSH(cx, values, value);
  for (int i = values->count - 1; i > position; i--) values->items[i] = values->items[i - 1];
  values->items[position] = value;
}

static Values copy_of(Context *cx, Values values) {
  return (Values){pool_copy(cx, values.items, values.count, sizeof(Value *)), values.count};
}

// Replaces the forward loop by one that also stacks the states that are kept, and appends what the
// backward loop slices to its inputs. Returns the number of trips made, if it may end early.
static Value *record_forward(Reversal *r) {
  Graph *graph = r->s->graph;
  Context *cx = graph->cx;
  Node *old = r->forward;
  Region *region = old->regions[0];
  LoopAttributes how = old->as.loop;
  Builder outer = builder_at(graph, old, old->rule),
          inner = builder_at(graph, region->last, old->rule);
  Values inputs = copy_of(cx, old->inputs), results = copy_of(cx, region_results(region));
  const int states = how.states;
  for (int i = 0; i < r->kept.count; i++)
    if (r->kept.items[i]->slot < states) PUSH(cx, &results, r->kept.items[i]);
  if (how.conditional) {
    Value *count = region_add_parameter(graph, region, TYPE_I64, SCALAR_SHAPE);
    region->parameters.count--;
    insert_at(cx, &region->parameters, states, count);
    for (int i = states; i < region->parameters.count; i++) region->parameters.items[i]->slot = i;
    insert_at(cx, &inputs, states, integer(&outer, 0));
    insert_at(cx, &results, how.states++, offset_by(&inner, count, 1));
  }
  build_yield(&inner, results);
  node_remove(region->last);
  old->regions[0] = NULL;
  const Values outputs = build_loop(&outer, how, inputs, region);

  Values same = {0};
  for (int i = 0; i < old->outputs.count; i++)
    PUSH(cx, &same, outputs.items[i < states ? i : i + how.conditional]);
  for (int i = 0, next = same.count + how.conditional; i < r->kept.count; i++) {
    const int slot = r->kept.items[i]->slot;
    PUSH(cx, &r->inputs, slot < states ? outputs.items[next++] : inputs.items[slot]);
  }
  for (int i = 0; i < same.count; i++)
    *tally_of(r->s, same.items[i]) = *tally_of(r->s, node_output(old, i));
  replace_forward(r->s, old, same);
  return how.conditional ? outputs.items[states] : NULL;
}

// A loop that may end early is reversed by a count, so its body picks its own rows.
static void count_down_from(Reversal *r, Builder *b, Value *trips) {
  Graph *graph = b->graph;
  Region *region = r->body.region;
  r->inputs.items[0] = less(b, integer(b, 0), trips);
  r->inputs.items[1] = trips;
  Value *row = region_results(region).items[1];
  Builder start = builder_at(graph, row->producer->next, GRADIENT_RULE);
  for (int i = r->states; i < r->inputs.count; i++)
    value_replace(region->parameters.items[i],
                  build_gather(&start, r->inputs.items[i], 0, VALUES(row)));
  region->parameters.count = r->inputs.count = r->states;
}

// The gradient of a sliced input, from its rows last to first. Those never reached are zeros.
static Value *slices_gradient(Builder *b, Value *stack, Value *trips_or_null) {
  if (!trips_or_null) return build_flip(b, stack, 0);
  Value *rows = build_iota(b, 1, 0, stack->shape.dims[0]);
  rows = sub(b, offset_by(b, trips_or_null, -1), rows);
  stack = build_gather(b, stack, 0, VALUES(build_with_number(b, OP_MAX, rows, 0)));
  rows = build_iota(b, stack->shape.rank, 0, stack->shape.dims[0]);
  return zero_unless(b, less(b, rows, trips_or_null), stack);
}

static void sweep_loop(Sweep *s, Builder *b, Node *node) {
  Context *cx = s->graph->cx;
  const LoopAttributes how = node->as.loop;
  if (extent_largest(how.trips) >= INT32_MAX)
    fail(cx, "its gradient needs the states of every trip, so it must have a constant limit on "
             "its trips");
  const Values inputs = copy_of(cx, node->inputs),
               parameters = copy_of(cx, node->regions[0]->parameters);
  Value *const *of_outputs = take_outputs(s, b, node);
  Captures captures = set_captures_aside(s, node);
  Reversal r = {s, node, builder_nested(b)};
  if (how.conditional) add_countdown(&r);
  build_backward_body(&r, b, of_outputs, &captures);

  Value *trips = record_forward(&r);
  if (trips) count_down_from(&r, b, trips);
  for (int i = r.states; i < r.inputs.count; i++)
    r.inputs.items[i] = build_flip(b, r.inputs.items[i], 0);
  const LoopAttributes backward = {how.trips, r.states, how.conditional};
  Value *const *outputs = build_loop(b, backward, r.inputs, r.body.region).items;

  restore_captures(s, b, &captures, outputs + r.states - captures.values.count);
  for (int i = 0, state = r.controls, stack = r.states; i < inputs.count; i++) {
    if (!is_active(s, parameters.items[i])) continue;
    add_gradient(s, b, inputs.items[i],
                 i < how.states ? outputs[state++] : slices_gradient(b, outputs[stack++], trips));
  }
}

void sweep_control(Sweep *s, Builder *b, Node *node) {
  if (node_is_loop(node))
    sweep_loop(s, b, node);
  else
    sweep_if(s, b, node);
}
