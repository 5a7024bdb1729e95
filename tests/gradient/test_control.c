// The gradients of branches and loops, against differences.
#include "ir/shorthand.h"
#include "tests/gradient/differences.h"

static Value *parameter(Builder *b, DType type, Shape shape) {
  return region_add_parameter(b->graph, b->region, type, shape);
}

static Value *tanh_of(Builder *b, Value *x) { return build_unary(b, OP_TANH, x); }

// One branch reads `x` and `w`, and the other passes `x` on and reads a slice of `w`.
static Values build_branches(Builder *b, Value *condition, Value *x, Value *w) {
  Builder then = builder_nested(b), otherwise = builder_nested(b);
  build_yield(&then, VALUES(tanh_of(&then, build_matmul(&then, x, w)),
                            build_filled(&then, TYPE_F64, SHAPE(3), 1)));
  build_yield(&otherwise, VALUES(x, tanh_of(&otherwise, build_pick(&otherwise, w, 0, 1))));
  return build_if(b, condition, then.region, otherwise.region);
}

Test(control, both_branches) {
  for (int64_t truth = 0; truth < 2; truth++) {
    Trial t = trial_new(truth);
    t.is_planned = true;
    Value *x = trial_input(&t, SHAPE(trial_size(&t, 2, 4), 3)), *w = trial_input(&t, SHAPE(3, 3));
    Value *condition =
        build_cast(&t.b, trial_indices(&t, SCALAR_SHAPE, truth, truth + 1), TYPE_BOOL);
    const Values outputs = build_branches(&t.b, condition, x, w);
    Value *also = build_narrow(&t.b, w, 1, 0, 2);
    trial_check(&t, VALUES(outputs.items[0], outputs.items[1], also, tanh_of(&t.b, x)), "if");
  }
}

// A recurrent cell over rows of `x`. Its second state becomes active only on the second trip, its
// third never does, and its last counts the trips.
static Values build_cell(Trial *t, Extent trips, Value *stops_at_or_null) {
  Builder *b = &t->b, body = builder_nested(b);
  Value *x = trial_input(t, SHAPE(trips, 2, 3)), *w = trial_input(t, SHAPE(3, 3));
  Value *table = trial_input(t, SHAPE(5, 3)), *first = trial_input(t, SHAPE(2, 3));
  Value *frozen = trial_frozen(t, SHAPE(2, 3));
  Values inputs = {0}, results = {0};
  Context *cx = b->graph->cx;
  if (stops_at_or_null) {
    PUSH(cx, &inputs, less(b, integer(b, 0), stops_at_or_null));
    parameter(&body, TYPE_BOOL, SCALAR_SHAPE);
  }
  Value *h = parameter(&body, TYPE_F64, first->shape), *late = parameter(&body, TYPE_F64, h->shape);
  Value *idle = parameter(&body, TYPE_F64, h->shape),
        *trip = parameter(&body, TYPE_I64, SCALAR_SHAPE);
  Value *row = parameter(&body, TYPE_F64, h->shape), *next_trip = offset_by(&body, trip, 1);
  Value *is_odd = build_cast(&body, build_with_number(&body, OP_MOD, trip, 2), TYPE_BOOL);
  Value *sum = add(&body, build_branches(&body, is_odd, h, w).items[0], mul(&body, row, idle));
  sum = add(&body, mul(&body, sum, late), build_gather(&body, table, 0, VALUES(trip)));
  Value *next = tanh_of(&body, sum);
  if (stops_at_or_null) PUSH(cx, &results, less(&body, next_trip, stops_at_or_null));
  Value *const carried[] = {next, h, tanh_of(&body, idle), next_trip, mul(&body, next, row)};
  Value *const given[] = {first, frozen, frozen, integer(b, 0), x};
  for (int i = 0; i < COUNT_OF(carried); i++) {
    PUSH(cx, &results, carried[i]);
    PUSH(cx, &inputs, given[i]);
  }
  build_yield(&body, results);
  const int controls = stops_at_or_null != NULL;
  const LoopAttributes how = {trips, controls + 4, controls};
  Value *const *outputs = build_loop(b, how, inputs, body.region).items + controls;
  Values checked = {0};
  PUSH(cx, &checked, outputs[0]);
  PUSH(cx, &checked, zero_unless(b, less(b, build_iota(b, 3, 0, trips), outputs[3]), outputs[4]));
  PUSH(cx, &checked, tanh_of(b, w));
  PUSH(cx, &checked, build_gather(b, table, 0, VALUES(outputs[3])));
  return checked;
}

Test(control, a_loop_with_states_slices_stacks_and_captures) {
  for (int64_t now = 1; now <= 4; now += 3) {
    Trial t = trial_new(now);
    t.is_planned = true;
    trial_check(&t, build_cell(&t, trial_size(&t, now, 5), NULL), "loop");
  }
}

Test(control, a_loop_that_ends_early) {
  for (int64_t trips = 0; trips <= 6; trips += 3) {
    Trial t = trial_new(trips);
    t.is_planned = true;
    trial_check(&t, build_cell(&t, 4, trial_indices(&t, SCALAR_SHAPE, trips, trips + 1)), "while");
  }
}

static Value *build_repeated(Builder *b, Value *x, Value *w, int depth) {
  if (depth == 0) return tanh_of(b, mul(b, x, w));
  Builder body = builder_nested(b);
  build_yield(&body,
              VALUES(build_repeated(&body, parameter(&body, x->type, x->shape), w, depth - 1)));
  return build_loop(b, (LoopAttributes){2, 1}, VALUES(x), body.region).items[0];
}

Test(control, loops_in_loops) {
  Trial t = trial_new(1);
  t.is_planned = true;
  Value *x = trial_input(&t, SHAPE(3)), *w = trial_input_between(&t, SHAPE(3), 1, 2);
  trial_check(&t, VALUES(build_repeated(&t.b, x, w, 3)), "nested");
}

// The sum of a product of the first rows, as many as the data says.
static Value *build_from_measured_rows(Builder *b, Value *x, Value *w, Value *count) {
  Value *rows = build_narrow(b, x, 0, 0, build_measure(b, count, "rows", 0, x->shape.dims[0]));
  return build_reduce(b, OP_ADD, tanh_of(b, build_matmul(b, rows, w)), axis_bit(0));
}

Test(control, sizes_that_depend_on_the_data) {
  for (int64_t count = 0; count <= 4; count += 2) {
    Trial t = trial_new(count);
    t.is_planned = true;
    Builder *b = &t.b, body = builder_nested(b);
    Value *x = trial_input(&t, SHAPE(4, 3)), *w = trial_input(&t, SHAPE(3, 3));
    Value *first =
        build_from_measured_rows(b, x, w, trial_indices(&t, SCALAR_SHAPE, count, count + 1));
    Value *state = parameter(&body, TYPE_F64, first->shape),
          *counts = trial_indices(&t, SHAPE(3), 0, 5);
    Value *each = parameter(&body, TYPE_I64, SCALAR_SHAPE);
    build_yield(&body, VALUES(build_from_measured_rows(&body, mul(&body, x, state), w, each)));
    trial_check(&t, build_loop(b, (LoopAttributes){3, 1}, VALUES(first, counts), body.region),
                "measured");
  }
}

Test(control, a_loop_keeps_no_state_that_its_gradient_does_not_read) {
  Trial t = trial_new(1);
  Builder body = builder_nested(&t.b);
  Value *x = trial_input(&t, SHAPE(3)), *w = trial_input(&t, SHAPE(3));
  build_yield(&body, VALUES(add(&body, parameter(&body, x->type, x->shape), w)));
  Value *y = build_loop(&t.b, (LoopAttributes){7, 1}, VALUES(x), body.region).items[0];
  cr_expect_eq(tensor_get_float(trial_gradients(&t, y).items[2], 0), 7);
  FOR_EACH_NODE (node, t.b.region)
    if (node_is_loop(node)) cr_expect_eq(node->outputs.count, loop_states(node));
  builder_done(&t.b);
}
