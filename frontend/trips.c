// Counts the trips of a while loop at compile time. tf2onnx and scripted PyTorch write a counted
// loop as a condition on states of their own, such as `t < 100` with `t += 1`. When the condition
// depends only on states that start as constants, running just that part of the body gives the
// count, and the loop's scan outputs get a static size without unrolling.
#include "frontend/iterate.h"

#include "frontend/sizes/element.h"
#include "ir/evaluate.h"
#include "ir/varying.h"

enum { MAX_EVALUATIONS = 1 << 19, EVALUATIONS_PER_NODE = 32, MAX_CONTROL_ELEMENTS = 64 };

typedef struct {
  Context *cx;
  const WhileLoop *loop;
  int first_id;           // values of the body have ids from here on
  bool *is_needed;        // by id, from first_id
  const Tensor **tensors; // likewise
  Values states;          // the parameters that the condition depends on
  Nodes nodes;            // the nodes that it depends on, in order
} Control;

static const Tensor **slot_of(const Control *control, const Value *value) {
  return &control->tensors[value->id - control->first_id];
}

static const Tensor *current(const Control *control, const Value *value) {
  return !value ? NULL : value->constant ? value->constant : *slot_of(control, value);
}

// Marks what the condition depends on. False if that includes data.
static bool mark_needed(Control *control) {
  Context *cx = control->cx;
  const WhileLoop *loop = control->loop;
  Values pending = {0};
  PUSH(cx, &pending, loop->condition);
  while (pending.count) {
    Value *value = pending.items[--pending.count];
    if (!value || value->constant || value == loop->counter) continue;
    if (value_region(value) != loop->body || shape_varies(value->shape) ||
        shape_largest_count(value->shape) > MAX_CONTROL_ELEMENTS)
      return false;
    if (control->is_needed[value->id - control->first_id]) continue;
    control->is_needed[value->id - control->first_id] = true;
    const Node *node = value->producer;
    if (node) {
      if (node->regions[0] || node->outputs.count != 1 || node_varies(cx, node)) return false;
      for (int i = 0; i < node->inputs.count; i++) PUSH(cx, &pending, node_input(node, i));
      continue;
    }
    int state = value->slot - loop->first_state;
    if (!loop->initial.items[state]->constant) return false;
    PUSH(cx, &control->states, value);
    PUSH(cx, &pending, loop->next.items[state]);
  }
  return true;
}

static const Tensor *copy_of(Context *cx, const Tensor *tensor) {
  Tensor *copy = tensor_new(cx, tensor->type, tensor->layout.shape);
  tensor_copy(copy, tensor);
  return copy;
}

// Advances the states, and returns whether another trip follows.
static bool simulate_trip(const Control *control) {
  Context *cx = control->cx;
  const WhileLoop *loop = control->loop;
  PoolMark mark = pool_mark(cx);
  for (int i = 0; i < control->nodes.count; i++) {
    const Node *node = control->nodes.items[i];
    Tensors inputs = {0};
    for (int k = 0; k < node->inputs.count; k++)
      PUSH(cx, &inputs, current(control, node_input(node, k)));
    *slot_of(control, node_output(node, 0)) = evaluate_node(cx, node, inputs).items[0];
  }
  bool goes_on = tensor_get_int(current(control, loop->condition), 0);

  Tensors next = {0}; // aside, because one state may be a view of another
  for (int i = 0; i < control->states.count; i++) {
    const Value *result = loop->next.items[control->states.items[i]->slot - loop->first_state];
    PUSH(cx, &next, copy_of(cx, current(control, result)));
  }
  for (int i = 0; i < next.count; i++)
    tensor_copy(current(control, control->states.items[i]), next.items[i]);
  pool_rewind(cx, mark);
  return goes_on;
}

bool count_trips(Importer *importer, const WhileLoop *loop, int64_t limit, int64_t *out_trips) {
  Context *cx = importer->cx;
  int first_id = loop->body->parameters.items[0]->id;
  int values = importer->graph->value_count - first_id;
  Control control = {cx, loop, first_id, NEW_ARRAY(cx, bool, values),
                     NEW_ARRAY(cx, const Tensor *, values)};
  if (!mark_needed(&control)) return false;
  FOR_EACH_NODE (node, loop->body)
    if (node->outputs.count == 1 && control.is_needed[node_output(node, 0)->id - first_id])
      PUSH(cx, &control.nodes, node);
  for (int i = 0; i < control.states.count; i++) {
    const Value *state = control.states.items[i];
    const Value *initial = loop->initial.items[state->slot - loop->first_state];
    *slot_of(&control, state) = copy_of(cx, initial->constant);
  }

  const Tensor *counter = *slot_of(&control, loop->counter) =
      tensor_new(cx, TYPE_I64, SCALAR_SHAPE);
  int64_t each = 1 + control.nodes.count + control.states.count, trips = 0;
  bool goes_on = true;
  while (goes_on && trips < limit && trips * each < MAX_EVALUATIONS) {
    tensor_set(counter, 0, (Scalar){.i = trips++});
    goes_on = simulate_trip(&control);
  }
  importer_spend(importer, trips * each / EVALUATIONS_PER_NODE);
  *out_trips = trips;
  return !goes_on || trips == limit;
}

// Counting up to a size.

// A number that starts at `first` and rises by `step` a trip.
typedef struct {
  Extent first, step;
} Count;

static bool find_count(Call *call, const WhileLoop *loop, Element element, Count *out) {
  Inquiry inquiry = inquiry_new(call);
  out->step = 1;
  if (element_difference(&inquiry, element, (Element){loop->counter}, &out->first)) return true;
  for (int i = 0; i < loop->initial.count; i++) {
    const Element state = {loop->body->parameters.items[loop->first_state + i]};
    Extent start;
    inquiry = inquiry_new(call);
    if (dtype_class(state.value->type) != CLASS_SIGNED || shape_count(state.value->shape) != 1 ||
        !element_difference(&inquiry, element, state, &out->first) ||
        !element_difference(&inquiry, (Element){loop->next.items[i]}, state, &out->step) ||
        !element_formula(&inquiry, (Element){loop->initial.items[i]}, &start))
      continue;
    out->first = extent_add(out->first, start);
    return extent_below(0, out->step);
  }
  return false;
}

// The trips after which `condition` first fails. It may come out below 1.
static bool trips_until_false(Call *call, const WhileLoop *loop, Element condition, int depth,
                              Extent *out) {
  enum { MAX_CONJUNCTIONS = 4 };
  Element x[3];
  Extent limit, other;
  Count count;
  if (element_is_formula(call, condition, &other)) {
    *out = other == 1 ? INT64_MAX : 0;
    return !extent_varies(other);
  }
  const ScalarOp op = element_operation(element_source(condition), x);
  if (op == OP_BIT_AND && depth < MAX_CONJUNCTIONS) {
    if (!trips_until_false(call, loop, x[0], depth + 1, out) ||
        !trips_until_false(call, loop, x[1], depth + 1, &other))
      return false;
    *out = extent_min(*out, other);
    return true;
  }
  if ((op != OP_LESS && op != OP_LESS_EQUAL) || dtype_class(x[0].value->type) != CLASS_SIGNED ||
      !element_is_formula(call, x[1], &limit) || !find_count(call, loop, x[0], &count))
    return false;
  limit = extent_add(extent_clamp(limit, -MAX_ELEMENTS, MAX_ELEMENTS), op == OP_LESS_EQUAL);
  *out = extent_add(extent_ceil_div(extent_sub(limit, count.first), count.step), 1);
  return true;
}

bool formula_trips(Call *call, const WhileLoop *loop, Value *first, Extent *out_trips) {
  Extent starts, trips;
  if (!element_is_formula(call, (Element){first}, &starts) ||
      !trips_until_false(call, loop, (Element){loop->condition}, 0, &trips) ||
      !extent_varies(trips) || !extent_is_known_in(call->site->importer, trips, call->b->region))
    return false;
  *out_trips = extent_max(trips, starts == 1);
  return starts == 1 || starts == extent_clamp(trips, 0, 1);
}
