// Builds an iteration, as a loop if it can and unrolled if it must.
//
// A PRIM_LOOP has one body with static shapes. Whether an ONNX body fits that is found by trying:
// it is imported once, on trial, with parameters for the counter and the states. If that fails, or
// a state comes out with another shape, the trial is discarded and the body is imported once for
// each trip, where the counter is a constant and sequences may grow.
#include "frontend/iterate.h"

enum { MAX_FOLDED_NODES = MAX_NODES / 20 };
enum { UNBOUNDED_TRIPS = INT32_MAX }; // exporters write the largest integer for "no limit"

typedef struct {
  Value *condition; // for the next trip
  OnnxValues states;
  Values rows;
} Trip;

Value *scalar_from(Builder *b, Value *value, DType type, const char *role) {
  Context *cx = b->graph->cx;
  if (value->type != type || shape_count(value->shape) != 1)
    fail(cx, "%s is %s %s, and should be one %s", role, dtype_name(value->type),
         shape_text(cx, value->shape), dtype_name(type));
  return build_reshape(b, value, SCALAR_SHAPE);
}

static bool is_true(const Value *condition) {
  return condition->constant && tensor_get_int(condition->constant, 0);
}

static int first_state_parameter(const Iteration *it) { return it->is_loop ? 2 : 0; }
static int first_state_result(const Iteration *it) { return it->is_loop ? 1 : 0; }

static int stack_count(const Iteration *it) {
  return it->subgraph.body->results.count - first_state_result(it) - it->states.count;
}

static bool wants_stack(const Iteration *it, int stack) {
  return wants_output(it->call, it->states.count + stack);
}

static bool any_stack(const Iteration *it, bool (*test)(const Call *call, int slot)) {
  for (int i = 0; i < stack_count(it); i++)
    if (test(it->call, it->states.count + i)) return true;
  return false;
}

// Exporters pass weights and shapes as states. Those need not travel round the loop.
static bool is_invariant(const Iteration *it, int state) {
  return body_passes_through(it->subgraph.body, first_state_parameter(it) + state,
                             first_state_result(it) + state);
}

// One trip.

// Some bodies declare the counter and the condition as [1] rather than as scalars.
static const OnnxValue *as_declared(const Iteration *it, Builder *b, int parameter, Value *scalar) {
  const Onnx__TypeProto *type = it->subgraph.body->declared.items[parameter]->type;
  bool is_vector = type && type->value_case == ONNX__TYPE_PROTO__VALUE_TENSOR_TYPE &&
                   type->tensor_type->shape && type->tensor_type->shape->n_dim == 1;
  return onnx_tensor(it->call->cx, is_vector ? build_reshape(b, scalar, SHAPE(1)) : scalar);
}

// `counter` is a constant when the trip is unrolled.
static Trip import_trip(const Iteration *it, Builder *b, Value *counter, OnnxValues states,
                        Values slices) {
  Context *cx = it->call->cx;
  Trip trip = {build_number(b, TYPE_BOOL, true)};
  OnnxValues arguments = {0};
  if (it->is_loop) {
    PUSH(cx, &arguments, as_declared(it, b, 0, counter));
    PUSH(cx, &arguments, as_declared(it, b, 1, trip.condition)); // or the trip would not run
  }
  for (int i = 0; i < states.count; i++) PUSH(cx, &arguments, states.items[i]);
  for (int i = 0; i < slices.count; i++) PUSH(cx, &arguments, onnx_tensor(cx, slices.items[i]));

  int64_t number = counter->constant ? tensor_get_int(counter->constant, 0) : -1;
  OnnxValues results = import_subgraph(it->call, it->subgraph, b, arguments, number,
                                       counter->constant ? AS_TRIP : AS_LOOP_BODY);
  const char *const *names = it->subgraph.body->results.items;
  int next = 0;
  if (it->is_loop) {
    Value *condition = expect_tensor(cx, results.items[next++], names[0]);
    trip.condition = scalar_from(b, condition, TYPE_BOOL, "the condition of its body");
  }
  for (int i = 0; i < states.count; i++) PUSH(cx, &trip.states, results.items[next++]);
  for (int i = 0; next < results.count; i++, next++)
    PUSH(cx, &trip.rows,
         wants_stack(it, i) ? expect_tensor(cx, results.items[next], names[next]) : NULL);
  return trip;
}

static Shape slice_shape(const Value *scanned) {
  return shape_range(scanned->shape, 1, scanned->shape.rank);
}

// As a loop.

typedef struct {
  Iteration *it; // a copy, for the trial to refine
  Builder body;
  Value *go_on, *counter; // the first two parameters, until they prove needless
  Values inputs, results; // of the loop node and of its body
  Outcome outcome;
} Rolled;

static Value *add_parameter(Rolled *loop, DType type, Shape shape) {
  return region_add_parameter(loop->body.graph, loop->body.region, type, shape);
}

static void drop_parameter(Region *region, const Value *parameter) {
  Values *parameters = &region->parameters;
  parameters->count--;
  for (int i = parameter->slot; i < parameters->count; i++) {
    parameters->items[i] = parameters->items[i + 1];
    parameters->items[i]->slot = i;
  }
}

static const OnnxValue *add_state_parameters(Rolled *loop, const OnnxValue *initial) {
  Context *cx = loop->it->call->cx;
  Values values = {0};
  onnx_value_flatten(cx, initial, &values);
  for (int i = 0; i < values.count; i++)
    values.items[i] = add_parameter(loop, values.items[i]->type, values.items[i]->shape);
  return onnx_value_rebuild(cx, initial, &values);
}

static Trip import_loop_body(Rolled *loop) {
  const Iteration *it = loop->it;
  Context *cx = it->call->cx;
  loop->go_on = add_parameter(loop, TYPE_BOOL, SCALAR_SHAPE);
  loop->counter = add_parameter(loop, TYPE_I64, SCALAR_SHAPE);
  OnnxValues states = {0};
  for (int i = 0; i < it->states.count; i++) {
    const OnnxValue *initial = it->states.items[i];
    PUSH(cx, &states, is_invariant(it, i) ? initial : add_state_parameters(loop, initial));
  }
  Values slices = {0};
  for (int i = 0; i < it->scanned.count; i++) {
    const Value *scanned = it->scanned.items[i];
    PUSH(cx, &slices, add_parameter(loop, scanned->type, slice_shape(scanned)));
  }
  return import_trip(it, &loop->body, loop->counter, states, slices);
}

static Value *below_limit(const Iteration *it, Builder *b, Value *condition, Value *counter) {
  if (!it->limit || it->limit->constant) return condition;
  Value *below = build_binary(b, OP_LESS, counter, it->limit);
  return is_true(condition) ? below : build_binary(b, OP_BIT_AND, condition, below);
}

static void carry(Rolled *loop, Value *initial, Value *next) {
  PUSH(loop->it->call->cx, &loop->inputs, initial);
  PUSH(loop->it->call->cx, &loop->results, next);
}

// Makes states of the condition and the counter, where the loop needs them.
static LoopAttributes carry_control(Rolled *loop, const Trip *trip, bool counter_escapes) {
  const Iteration *it = loop->it;
  Builder *outer = it->call->b, *inner = &loop->body;
  bool has_trips = it->limit && it->limit->constant;
  bool has_late_limit = it->limit && !has_trips;
  LoopAttributes how = {has_trips ? tensor_get_int(it->limit->constant, 0) : INT64_MAX};
  how.conditional = has_late_limit || !is_true(it->condition) || !is_true(trip->condition);
  if (how.trips == INT64_MAX && !has_late_limit && is_true(trip->condition))
    fail(it->call->cx, "as a loop it never ends");

  bool is_bounded = how.conditional && any_stack(it, wants_output);
  if (is_bounded && how.trips >= UNBOUNDED_TRIPS)
    fail(it->call->cx, "nothing bounds the size of its scan outputs");
  if (is_bounded && any_stack(it, output_is_consumed))
    fail(it->call->cx, "other nodes read its scan outputs, whose size its condition decides");

  bool counts = has_late_limit || is_bounded || counter_escapes || loop->counter->use_count;
  Value *zero = build_number(outer, TYPE_I64, 0);
  Value *next = counts ? build_with_number(inner, OP_ADD, loop->counter, 1) : NULL;
  if (how.conditional)
    carry(loop, below_limit(it, outer, it->condition, zero),
          below_limit(it, inner, trip->condition, next));
  else
    drop_parameter(inner->region, loop->go_on);
  if (counts)
    carry(loop, zero, next);
  else
    drop_parameter(inner->region, loop->counter);
  return how;
}

static Values flatten_trip(const Iteration *it, const Trip *trip) {
  Context *cx = it->call->cx;
  Values results = {0};
  for (int i = 0; i < it->states.count; i++) {
    const OnnxValue *before = it->states.items[i], *after = trip->states.items[i];
    if (is_invariant(it, i)) continue;
    if (!onnx_values_alike(before, after))
      fail(cx, "a trip changes '%s' from %s to %s",
           quote_for_terminal(cx,
                              it->subgraph.body->parameters.items[first_state_parameter(it) + i]),
           onnx_value_text(cx, before), onnx_value_text(cx, after));
    onnx_value_flatten(cx, after, &results);
  }
  for (int i = 0; i < trip->rows.count; i++)
    if (trip->rows.items[i]) PUSH(cx, &results, trip->rows.items[i]);
  return results;
}

static Outcome collect_outcome(const Iteration *it, Values outputs) {
  Context *cx = it->call->cx;
  Outcome outcome = {0};
  for (int i = 0; i < it->states.count; i++) {
    const OnnxValue *initial = it->states.items[i];
    PUSH(cx, &outcome.states,
         is_invariant(it, i) ? initial : onnx_value_rebuild(cx, initial, &outputs));
  }
  for (int i = 0, next = 0; i < stack_count(it); i++)
    PUSH(cx, &outcome.stacks, wants_stack(it, i) ? outputs.items[next++] : NULL);
  return outcome;
}

// Replaces a condition that only counts by the count.
static void settle_condition(Rolled *loop, Trip *trip, Values initial, Values next) {
  Iteration *it = loop->it;
  Builder *b = it->call->b;
  if (!is_true(it->condition) || is_true(trip->condition) || (it->limit && !it->limit->constant))
    return;
  WhileLoop control = {loop->body.region,       loop->counter, trip->condition,
                       loop->counter->slot + 1, initial,       next};
  int64_t limit = it->limit ? tensor_get_int(it->limit->constant, 0) : INT64_MAX, trips;
  if (!count_trips(it->call->site->importer, &control, limit, &trips)) return;
  it->limit = build_scalar(b, TYPE_I64, (Scalar){.i = trips});
  trip->condition = it->condition;
}

static void build_rolled(Context *cx, void *argument) {
  Rolled *loop = argument;
  const Iteration *it = loop->it;
  loop->body = region_open(it->call);
  Trip trip = import_loop_body(loop);
  Values initial = {0}, results = flatten_trip(it, &trip);
  for (int i = 0; i < it->states.count; i++)
    if (!is_invariant(it, i)) onnx_value_flatten(cx, it->states.items[i], &initial);
  settle_condition(loop, &trip, initial, results);
  bool counter_escapes = false;
  for (int i = 0; i < results.count; i++) counter_escapes |= results.items[i] == loop->counter;

  LoopAttributes how = carry_control(loop, &trip, counter_escapes);
  int controls = loop->inputs.count;
  for (int i = 0; i < initial.count; i++) PUSH(cx, &loop->inputs, initial.items[i]);
  how.states = loop->inputs.count;
  for (int i = 0; i < it->scanned.count; i++) PUSH(cx, &loop->inputs, it->scanned.items[i]);
  for (int i = 0; i < results.count; i++) PUSH(cx, &loop->results, results.items[i]);
  build_yield(&loop->body, loop->results);

  Values outputs = build_loop(it->call->b, how, loop->inputs, loop->body.region);
  Value *trips = how.conditional && controls == 2 ? outputs.items[1] : NULL;
  if (controls) outputs = (Values){outputs.items + controls, outputs.count - controls, 0};
  loop->outcome = collect_outcome(it, outputs);
  loop->outcome.trips = trips;
}

// Why it cannot stay a loop, or NULL once it is built as one.
static const char *try_rolled(const Iteration *it, Outcome *out_outcome) {
  Iteration trial = *it;
  Rolled loop = {&trial};
  const char *obstacle = import_on_trial(it->call, build_rolled, &loop);
  *out_outcome = loop.outcome;
  return obstacle;
}

// Unrolled.

static Trip unroll_trip(const Iteration *it, int64_t number, OnnxValues states) {
  Builder *b = it->call->b;
  Values slices = {0};
  importer_spend(it->call->site->importer, it->scanned.count);
  for (int i = 0; i < it->scanned.count; i++)
    PUSH(it->call->cx, &slices, build_pick(b, it->scanned.items[i], 0, number));
  return import_trip(it, b, build_scalar(b, TYPE_I64, (Scalar){.i = number}), states, slices);
}

// With no trip to look at, a trial one tells the type and shape of the rows.
static Values empty_stacks(const Iteration *it) {
  Context *cx = it->call->cx;
  Importer *importer = it->call->site->importer;
  Values slices = {0}, stacks = {NEW_ARRAY(cx, Value *, stack_count(it)), stack_count(it), 0};
  if (!any_stack(it, wants_output)) return stacks;

  int mark = importer->regions.count;
  Builder trial = region_open(it->call);
  for (int i = 0; i < it->scanned.count; i++) {
    const Value *scanned = it->scanned.items[i];
    PUSH(cx, &slices,
         region_add_parameter(trial.graph, trial.region, scanned->type, slice_shape(scanned)));
  }
  Values rows = import_trip(it, &trial, build_number(&trial, TYPE_I64, 0), it->states, slices).rows;
  for (int i = 0; i < rows.count; i++)
    if (rows.items[i])
      stacks.items[i] = build_filled(it->call->b, rows.items[i]->type,
                                     shape_join(cx, SHAPE(0), rows.items[i]->shape), 0);
  regions_discard(importer, mark);
  return stacks;
}

static Outcome unroll(const Iteration *it, const char *reason) {
  Call *call = it->call;
  Context *cx = call->cx;
  const char *need =
      pool_format(cx, "it must be unrolled (%s), so its number of trips must be known", reason);
  int64_t limit = it->limit ? tensor_get_int(known_value(call, it->limit, need), 0) : INT64_MAX;
  bool never_stops_early = !it->is_loop || body_passes_through(it->subgraph.body, 1, 0);
  Values *rows = NEW_ARRAY(cx, Values, stack_count(it));
  Trip trip = {it->condition, it->states};
  int64_t trips = 0;
  for (; trips < limit && tensor_get_int(known_value(call, trip.condition, need), 0); trips++) {
    if (trips == MAX_UNROLLED_TRIPS || (limit > MAX_UNROLLED_TRIPS && never_stops_early))
      fail(cx, "it must be unrolled (%s), and passes the limit of %d trips", reason,
           MAX_UNROLLED_TRIPS);
    trip = unroll_trip(it, trips, trip.states);
    for (int i = 0; i < trip.rows.count; i++)
      if (trip.rows.items[i]) PUSH(cx, &rows[i], trip.rows.items[i]);
  }
  if (trips == 0) return (Outcome){it->states, empty_stacks(it)};

  Outcome outcome = {trip.states};
  for (int i = 0; i < stack_count(it); i++)
    PUSH(cx, &outcome.stacks, rows[i].count ? build_stack(call->b, rows[i], 0) : NULL);
  return outcome;
}

// Choosing.

static bool reads_only_constants(const Iteration *it) {
  const Strings *captures = &it->subgraph.body->captures;
  for (int i = 0; i < it->states.count; i++)
    if (!onnx_value_is_constant(it->states.items[i])) return false;
  for (int i = 0; i < it->scanned.count; i++)
    if (!it->scanned.items[i]->constant) return false;
  for (int i = 0; i < captures->count; i++) {
    const OnnxValue *value = scope_lookup(it->subgraph.scope, captures->items[i]);
    if (value && !onnx_value_is_constant(value)) return false;
  }
  return true;
}

// Whether unrolling leaves less to do than a loop would: one trip, none, or only constants.
static bool folds(const Iteration *it) {
  bool has_trips = it->limit && it->limit->constant;
  int64_t trips = has_trips ? tensor_get_int(it->limit->constant, 0) : INT64_MAX;
  if (trips <= 0) return true;
  if (!it->condition->constant) return false;
  if (!is_true(it->condition)) return true;
  if (trips == 1) return true;
  // Folding constants is a luxury, which must not use up the limit on nodes.
  int64_t spare = MAX_FOLDED_NODES - it->call->site->importer->spent;
  return trips <= spare / (it->subgraph.body->size + 1) && reads_only_constants(it);
}

Outcome iterate(Iteration it) {
  Call *call = it.call;
  const Body *body = it.subgraph.body;
  int parameters = first_state_parameter(&it) + it.states.count + it.scanned.count;
  if (body->parameters.count != parameters)
    fail(call->cx, "its body takes %d inputs, and is given %d", body->parameters.count, parameters);
  if (stack_count(&it) < 0)
    fail(call->cx, "its body gives %d outputs, too few for its %d states", body->results.count,
         it.states.count);
  if (it.limit && !it.limit->constant && any_stack(&it, wants_output))
    it.limit = build_constant(
        call->b, known_value(call, it.limit, "its scan outputs need a known number of trips"));

  if (folds(&it)) return unroll(&it, "it has few trips");
  OnnxNode *node = call->site->node;
  if (node->decides_a_shape) return unroll(&it, "its result decides a shape");
  // Trying again within every trial around it would take exponential time.
  if (node->obstacle && call->site->scope->repeats) return unroll(&it, node->obstacle);
  Outcome outcome;
  const char *obstacle = node->obstacle = try_rolled(&it, &outcome);
  return obstacle ? unroll(&it, obstacle) : outcome;
}
