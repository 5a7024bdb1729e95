// Builds an iteration, as a loop if it can and unrolled if it must.
//
// A PRIM_LOOP has one body with the same shapes in every trip. Whether an ONNX body fits that is
// found by trying: it is imported once, on trial, with parameters for the counter and the states.
// If that fails, or a state comes out with another shape, the trial is discarded and the body is
// imported once for each trip, where the counter is a constant and sequences may grow.
//
// A loop whose trips vary cannot be unrolled. It measures the sizes that depend on the trip, and
// tries again with other ways to carry its states (carry.h).
#include "frontend/iterate.h"

#include "frontend/carry.h"
#include "frontend/flags.h"
#include "frontend/sizes/element.h"

enum { MAX_FOLDED_NODES = MAX_NODES / 20 };
enum { UNBOUNDED_TRIPS = INT32_MAX }; // exporters write the largest integer for "no limit"

typedef struct {
  Value *condition; // for the next trip
  OnnxValues states;
  Values rows;
} Trip;

Value *scalar_from(Builder *b, Value *value, DType type, const char *role) {
  Context *cx = b->graph->cx;
  if (value->type != type || extent_differs(shape_count(value->shape), 1))
    fail(cx, "%s is %s %s, and should be one %s", role, dtype_name(value->type),
         shape_text(cx, value->shape), dtype_name(type));
  return build_reshape(b, value, SCALAR_SHAPE);
}

static bool is_true(const Value *condition) {
  return condition->constant && tensor_get_int(condition->constant, 0);
}

// False where there is no limit, or only the run computes it.
static bool limit_extent(const Iteration *it, Extent *out) {
  const Extent *limit = it->limit ? value_extents(it->call->cx, it->limit) : NULL;
  *out = limit ? *limit : INT64_MAX;
  return limit;
}

static bool has_late_limit(const Iteration *it) {
  Extent limit;
  return it->limit && !limit_extent(it, &limit);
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

static bool goes_to_a_node(const Call *call, int slot) {
  const Definition *definition = output_definition(call, slot);
  return definition && definition->is_consumed;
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
  Iteration *it;    // a copy, for the trial to refine
  Carry *carries;   // one for each state, kept from trial to trial
  bool has_adapted; // one of them, so that another trial may succeed
  Builder body;
  Call inside;            // builds in the body
  Value *go_on, *counter; // the first two parameters, until they prove needless
  Values inputs, results; // of the loop node and of its body
  const char *bound_name; // where --bound limits the trips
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

static Trip import_loop_body(Rolled *loop, Values initial) {
  const Iteration *it = loop->it;
  Context *cx = it->call->cx;
  loop->go_on = add_parameter(loop, TYPE_BOOL, SCALAR_SHAPE);
  loop->counter = add_parameter(loop, TYPE_I64, SCALAR_SHAPE);
  Values parameters = {0};
  for (int i = 0; i < initial.count; i++)
    PUSH(cx, &parameters, add_parameter(loop, initial.items[i]->type, initial.items[i]->shape));
  OnnxValues states = {0};
  for (int i = 0; i < it->states.count; i++)
    PUSH(cx, &states, carry_argument(&loop->inside, &loop->carries[i], &parameters));
  Values slices = {0};
  for (int i = 0; i < it->scanned.count; i++) {
    const Value *scanned = it->scanned.items[i];
    PUSH(cx, &slices, add_parameter(loop, scanned->type, slice_shape(scanned)));
  }
  return import_trip(it, &loop->body, loop->counter, states, slices);
}

static Value *below_limit(const Iteration *it, Builder *b, Value *condition, Value *counter) {
  if (!has_late_limit(it)) return condition;
  Value *below = build_binary(b, OP_LESS, counter, it->limit);
  return is_true(condition) ? below : build_binary(b, OP_BIT_AND, condition, below);
}

static void carry(Rolled *loop, Value *initial, Value *next) {
  PUSH(loop->it->call->cx, &loop->inputs, initial);
  PUSH(loop->it->call->cx, &loop->results, next);
}

// The most trips that the stacks of a while loop have room for.
static Extent bounded_trips(Rolled *loop) {
  const Iteration *it = loop->it;
  Call *call = it->call;
  if (!it->must_loop) fail(call->cx, "nothing bounds the size of its scan outputs");
  int slot = call->output_count - 1;
  for (int i = slot; i >= 0; i--)
    if (wants_output(call, i) && (i >= it->states.count || loop->carries[i].kind == CARRY_APPENDED))
      slot = i;
  const char *name = output_size_name(call, slot);
  const int64_t bound = bound_for(call->site->importer, name);
  Inquiry inquiry = inquiry_new(call);
  const Extent ceiling =
      has_late_limit(it) ? element_bounds(&inquiry, (Element){it->limit}).ceiling : NO_CEILING;
  if (bound == NO_CEILING && ceiling == NO_CEILING)
    refuse_unbounded(call->site->importer,
                     pool_format(call->cx, "the data decides how many trips fill '%s'", name), name,
                     !call->site->importer->options->sample_folder && !call->b->graph->symbols);
  loop->bound_name = name;
  return extent_max(extent_min(ceiling, bound), 0);
}

// Makes states of the condition and the counter, where the loop needs them.
static LoopAttributes carry_control(Rolled *loop, const Trip *trip, bool has_rows,
                                    bool counter_escapes) {
  const Iteration *it = loop->it;
  Builder *outer = it->call->b, *inner = &loop->body;
  LoopAttributes how = {0};
  limit_extent(it, &how.trips);
  how.conditional = has_late_limit(it) || !is_true(it->condition) || !is_true(trip->condition);
  if (how.trips == INT64_MAX && !has_late_limit(it) && is_true(trip->condition))
    fail(it->call->cx, "as a loop it never ends");

  const bool is_bounded = how.conditional && has_rows;
  if (is_bounded && extent_largest(how.trips) >= UNBOUNDED_TRIPS) {
    const Extent most = bounded_trips(loop);
    if (extent_at_most(how.trips, most)) loop->bound_name = NULL;
    how.trips = extent_min(how.trips, most);
  }
  if (is_bounded && !it->must_loop && any_stack(it, goes_to_a_node))
    fail(it->call->cx, "other nodes read its scan outputs, whose size its condition decides");

  bool counts = has_late_limit(it) || is_bounded || counter_escapes || loop->counter->use_count;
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

static void require_steady(const Rolled *loop, const Value *row) {
  const Call *call = loop->it->call;
  for (int axis = 0; axis < row->shape.rank; axis++)
    if (!extent_is_known_in(call->site->importer, row->shape.dims[axis], call->b->region))
      fail(call->cx, "it stacks '%s', whose shape %s may change from trip to trip",
           quote_for_terminal(call->cx, value_name(row)), shape_text(call->cx, row->shape));
}

static void flatten_trip(Rolled *loop, const Trip *trip, Values *out_states, Values *out_rows) {
  const Iteration *it = loop->it;
  for (int i = 0; it->must_loop && i < it->states.count; i++)
    loop->has_adapted |= carry_adapt(it->call, &loop->carries[i], trip->states.items[i]);
  if (loop->has_adapted) fail(it->call->cx, "its states change");
  for (int i = 0; i < it->states.count; i++)
    carry_result(&loop->inside, &loop->carries[i], trip->states.items[i], out_states, out_rows);
  for (int i = 0; i < trip->rows.count; i++)
    if (trip->rows.items[i]) PUSH(it->call->cx, out_rows, trip->rows.items[i]);
  for (int i = 0; i < out_rows->count; i++) require_steady(loop, out_rows->items[i]);
}

// `outputs` are the loop node's, of which `controls` are its condition and counter.
static Outcome collect_outcome(const Rolled *loop, LoopAttributes how, Values outputs,
                               int controls) {
  const Iteration *it = loop->it;
  Call *call = it->call;
  Outcome outcome = {.trips = how.conditional && controls == 2 ? outputs.items[1] : NULL};
  if (loop->bound_name)
    build_check(call->b, build_unary(call->b, OP_NOT, outputs.items[0]),
                pool_format(call->cx, "it makes more trips than its bound, %s",
                            flag_text(call->cx, "--bound", loop->bound_name,
                                      extent_text(call->cx, how.trips))));
  Values states = {0}, stacks = {0};
  for (int i = controls; i < outputs.count; i++)
    PUSH(call->cx, i < how.states ? &states : &stacks, outputs.items[i]);
  for (int i = 0; i < it->states.count; i++) {
    const Carry *each = &loop->carries[i];
    const Extent trips = each->kind == CARRY_APPENDED && outcome.trips
                             ? measured_extent(call, i, outcome.trips, 0, how.trips)
                             : how.trips;
    PUSH(call->cx, &outcome.states, carry_out(call, each, &states, &stacks, trips));
  }
  for (int i = 0, next = 0; i < stack_count(it); i++)
    PUSH(call->cx, &outcome.stacks, wants_stack(it, i) ? stacks.items[next++] : NULL);
  return outcome;
}

// Replaces a condition that only counts by the count.
static void settle_condition(Rolled *loop, Trip *trip, Values initial, Values next) {
  Iteration *it = loop->it;
  Call *call = it->call;
  if (is_true(trip->condition) || has_late_limit(it)) return;
  WhileLoop control = {loop->body.region,       loop->counter, trip->condition,
                       loop->counter->slot + 1, initial,       next};
  Extent limit, trips;
  int64_t counted;
  limit_extent(it, &limit);
  if (is_true(it->condition) &&
      count_trips(call->site->importer, &control, extent_largest(limit), &counted))
    trips = counted;
  else if (!call->b->graph->symbols || !formula_trips(call, &control, it->condition, &trips))
    return;
  it->limit = build_extent(call->b, TYPE_I64, extent_min(trips, limit));
  trip->condition = it->condition = build_number(call->b, TYPE_BOOL, true);
}

static void append_all(Context *cx, Values *values, Values more) {
  for (int i = 0; i < more.count; i++) PUSH(cx, values, more.items[i]);
}

static void build_rolled(Context *cx, void *argument) {
  Rolled *loop = argument;
  const Iteration *it = loop->it;
  Values initial = {0}, results = {0}, rows = {0};
  for (int i = 0; i < it->states.count; i++) carry_in(it->call, &loop->carries[i], &initial);
  loop->body = region_open(it->call);
  nesting_of(it->call->site->importer, loop->body.region)->must_loop = it->must_loop;
  loop->inside = *it->call;
  loop->inside.b = &loop->body;
  Trip trip = import_loop_body(loop, initial);
  flatten_trip(loop, &trip, &results, &rows);
  settle_condition(loop, &trip, initial, results);
  append_all(cx, &results, rows);
  bool counter_escapes = false;
  for (int i = 0; i < results.count; i++) counter_escapes |= results.items[i] == loop->counter;

  LoopAttributes how = carry_control(loop, &trip, rows.count > 0, counter_escapes);
  const int controls = loop->inputs.count;
  append_all(cx, &loop->inputs, initial);
  how.states = loop->inputs.count;
  append_all(cx, &loop->inputs, it->scanned);
  append_all(cx, &loop->results, results);
  build_yield(&loop->body, loop->results);
  const Values outputs = build_loop(it->call->b, how, loop->inputs, loop->body.region);
  loop->outcome = collect_outcome(loop, how, outputs, controls);
}

// Why it cannot stay a loop, or NULL once it is built as one.
static const char *try_rolled(const Iteration *it, Outcome *out_outcome) {
  Carry *carries = NEW_ARRAY(it->call->cx, Carry, it->states.count);
  const char *const *names = it->subgraph.body->parameters.items + first_state_parameter(it);
  for (int i = 0; i < it->states.count; i++)
    carries[i] =
        (Carry){is_invariant(it, i) ? CARRY_NOTHING : CARRY_AS_IS, names[i], it->states.items[i]};
  for (;;) {
    Iteration trial = *it;
    Rolled loop = {&trial, carries};
    const char *obstacle = import_on_trial(it->call, build_rolled, &loop);
    *out_outcome = loop.outcome;
    if (!loop.has_adapted) return obstacle;
  }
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
  for (int i = 0; i < rows.count; i++) {
    if (!rows.items[i]) continue;
    Shape shape = SHAPE(0);
    for (int axis = 0; axis < rows.items[i]->shape.rank; axis++)
      shape_push(cx, &shape, extent_seen_from(it->call, rows.items[i]->shape.dims[axis]));
    stacks.items[i] = build_filled(it->call->b, rows.items[i]->type, shape, 0);
  }
  regions_discard(importer, mark);
  return stacks;
}

// Where it turns out that the data decides, the import starts again with that lesson.
static bool goes_on(const Iteration *it, Value *condition, const char *need) {
  OnnxNode *node = it->call->site->node;
  if (!condition->constant && !it->must_loop && !can_be_known(it->call, condition)) {
    it->call->site->importer->should_retry = node->cannot_unroll = true;
    fail(it->call->cx, "%s", need);
  }
  return tensor_get_int(known_value(it->call, condition, need), 0);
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
  for (; trips < limit && goes_on(it, trip.condition, need); trips++) {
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

static bool is_unknowable(Call *call, Value *value) {
  return value && !value->constant && !can_be_known(call, value);
}

// The limit as a number or a formula if it has one, which it must where it sizes the stacks.
static Value *settled_limit(const Iteration *it) {
  Call *call = it->call;
  Builder *b = call->b;
  Extent limit;
  if (!it->limit || it->limit->constant) return it->limit;
  if (!element_is_formula(call, (Element){it->limit}, &limit)) {
    if (!any_stack(it, wants_output)) return it->limit;
    if (element_is_pinned(call, (Element){it->limit}))
      return build_constant(
          b, known_value(call, it->limit, "its scan outputs need a known number of trips"));
    limit =
        element_extent(call, (Element){build_with_number(b, OP_MAX, it->limit, 0)}, 0, NO_CEILING);
  }
  return build_extent(b, TYPE_I64, extent_max(limit, 0));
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
  it.limit = settled_limit(&it);
  OnnxNode *node = call->site->node;
  it.must_loop =
      node->cannot_unroll || is_unknowable(call, it.limit) || is_unknowable(call, it.condition);

  if (folds(&it)) return unroll(&it, "it has few trips");
  if (node->decides_a_shape && !it.must_loop) return unroll(&it, "its result decides a shape");
  // Trying again within every trial around it would take exponential time.
  if (node->obstacle && call->site->scope->repeats && !it.must_loop)
    return unroll(&it, node->obstacle);
  Outcome outcome;
  const char *obstacle = node->obstacle = try_rolled(&it, &outcome);
  if (obstacle && it.must_loop && call->site->importer->lacks_bound) fail(call->cx, "%s", obstacle);
  return obstacle ? unroll(&it, obstacle) : outcome;
}
