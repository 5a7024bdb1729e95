// What the planner saves where sizes vary, where it has to hold back, and what its checker catches.
#include "tests/plan/plans.h"
#include "tests/plan/simulate.h"

static Value *add_count(Builder *b) {
  return region_add_parameter(b->graph, b->region, TYPE_I64, SCALAR_SHAPE);
}

// A size that `count` gives, but that is not known until `x` has been made.
static Extent measure_after(Builder *b, Value *count, Value *x, int64_t largest) {
  Value *never = build_cast(b, build_with_number(b, OP_LESS, x, -1e30), TYPE_I64);
  Value *zero = build_reshape(b, build_reduce(b, OP_ADD, never, axes_between(0, x->shape.rank)),
                              SCALAR_SHAPE);
  return build_measure(b, build_binary(b, OP_ADD, count, zero), "kept", 0, largest);
}

static Value *soften(Builder *b, Value *x) { return build_softmax(b, x, x->shape.rank - 1, false); }

static Value *table_of(Builder *b, Shape shape) {
  return build_constant(b, random_tensor(b->graph->cx, &(Random){1}, shape));
}

static const Tensor *count_of(Context *cx, int64_t count) {
  return tensor_wrap(cx, TYPE_I64, SCALAR_SHAPE, pool_copy(cx, &count, 1, sizeof count));
}

static Step *step_of(const Plan *plan, Primitive primitive) {
  int index = 0;
  while (plan->steps.items[index]->node->primitive != primitive) index++;
  return plan->steps.items[index];
}

// Residuals, growing concatenations and a loop's state.
static const Plan *plan_of_image_model(Builder *b, Shape shape) {
  Value *x = convolve(b, add_input(b, "x", shape), 16);
  x = build_binary(b, OP_ADD, convolve(b, convolve(b, x, 16), 16), x);
  for (int i = 0; i < 2; i++) x = build_concat(b, VALUES(x, convolve(b, x, 16)), 1);
  Builder body = builder_nested(b);
  build_yield(&body, VALUES(build_unary(&body, OP_TANH, add_input(&body, "state", x->shape))));
  return plan_for(
      b, build_loop(b, (LoopAttributes){shape.dims[2], 1}, VALUES(x), body.region).items[0]);
}

Test(sizes, share_all_that_the_largest_sizes_would) {
  Builder pinned = builder_new(), b = builder_new();
  const Extent batch = add_dimension(&b, "batch", 1, 2), height = add_dimension(&b, "height", 0, 8);
  const Plan *plan = plan_of_image_model(&b, SHAPE(batch, 16, height, height));
  cr_assert_eq(count_copies(plan), 0);
  cr_assert_eq(plan->arena_bytes, plan_of_image_model(&pinned, SHAPE(2, 16, 8, 8))->arena_bytes);
  const Buffer *input = plan->buffers.items[0];
  cr_assert_eq(input->size, 2 * 16 * 8 * 8 * 4);
  cr_assert_eq(extent_at(input->used, (RunSizes){(int64_t[]){1, 3}}), 16 * 3 * 3 * 4);
  builder_done(&pinned);
  builder_done(&b);
}

Test(sizes, extents_that_must_be_equal_cost_no_copy) {
  Builder b = builder_new();
  const Extent rows = add_dimension(&b, "rows", 1, 8), width = add_dimension(&b, "width", 2, 16);
  const Extent even = extent_mul(extent_div(width, 2), 2);
  Value *x = add_input(&b, "x", SHAPE(rows, width));
  Value *y = build_conform_axis(&b, soften(&b, build_narrow(&b, x, 1, 0, even)), 1, width);
  Value *flat = build_reshape(&b, soften(&b, y), SHAPE(extent_mul(rows, width)));
  Value *z =
      build_conform_axis(&b, build_unary(&b, OP_TANH, build_narrow(&b, x, 1, 0, even)), 1, width);
  build_yield(&b, VALUES(flat, build_concat(&b, VALUES(soften(&b, x), z), 1)));
  const Tensors inputs = {(const Tensor *[]){random_tensor(b.graph->cx, &(Random){0}, SHAPE(3, 6))},
                          1};
  const Tensors expected = evaluate_graph(b.graph, inputs, NULL);
  const Plan *plan = plan_of(&b);
  cr_assert_eq(count_copies(plan), 0);
  cr_assert_eq(plan->arena_bytes, 0);
  expect_close(simulate_plan(plan, inputs), expected, 0);
  builder_done(&b);
}

// Side by side, its rows lie a measured distance apart. On top it needs no size, unless the part
// below might turn out negative and leave too little room.
Test(sizes, a_part_is_made_in_its_whole_only_once_its_place_is_known) {
  const struct { int axis, cut, copies; } cases[] = {{1, 0, 1}, {0, 0, 0}, {0, 2, 1}};
  for (int i = 0; i < COUNT_OF(cases); i++) {
    Builder b = builder_new();
    Value *x = add_input(&b, "x", SHAPE(4, 4)), *early = soften(&b, x);
    const Extent kept = measure_after(&b, add_count(&b), early, 4);
    Value *late = soften(&b, build_narrow(&b, x, cases[i].axis, 0, extent_sub(kept, cases[i].cut)));
    build_yield(&b, VALUES(build_concat(&b, VALUES(early, late), cases[i].axis)));
    cr_assert_eq(count_copies(plan_of(&b)), cases[i].copies, "case %d", i);
    cr_assert_eq(was_said(b.graph, "a size that is measured after it is made"), cases[i].copies);
    builder_done(&b);
  }
}

// The maximum would lower the peak by running first. It mentions no measured size once its slices
// are merged, but only the requirements on one keep it within the rows that `x` has.
Test(sizes, a_step_stays_after_the_requirement_that_protects_it) {
  Builder b = builder_new();
  Value *x = soften(&b, add_input(&b, "x", SHAPE(add_dimension(&b, "rows", 1, 64), 64)));
  Value *total = build_reduce(&b, OP_ADD, x, axis_bit(0));
  Value *wide = soften(&b, build_binary(&b, OP_ADD, add_input(&b, "y", SHAPE(64, 64)), total));
  const Extent kept = measure_after(&b, add_count(&b), wide, 64);
  Value *top = build_narrow(&b, build_narrow(&b, x, 0, 0, kept), 0, 0, 3);
  build_yield(&b, VALUES(build_reduce(&b, OP_MAX, top, axes_between(0, 2))));
  const Plan *plan = plan_of(&b);
  const Step *maximum = plan->steps.items[plan->steps.count - 1];
  cr_assert_eq(maximum->node->as.reduce.combine, OP_MAX);
  cr_assert_lt(step_of(plan, PRIM_MEASURE)->index, maximum->index);
  builder_done(&b);
}

static const Plan *plan_of_table_readers(Builder *b, PipelineOptions options) {
  Context *cx = b->graph->cx;
  const Extent rows = add_dimension(b, "rows", 0, 512);
  Value *x = add_input(b, "x", SHAPE(rows, 128)), *table = table_of(b, SHAPE(512, 128));
  const Extent position = build_measure(b, add_count(b), "position", 0, 508);
  Value *repeated = build_broadcast(b, table_of(b, SHAPE(128)), x->shape);
  build_yield(b, VALUES(build_binary(b, OP_ADD, x, build_narrow(b, table, 0, 0, rows)),
                        soften(b, build_narrow(b, table, 0, position, 4)),
                        build_concat(b, VALUES(repeated, x), 0)));
  const Tensors inputs = {
      (const Tensor *[]){random_tensor(cx, &(Random){0}, SHAPE(5, 128)), count_of(cx, 508)}, 2};
  const Tensors expected = evaluate_graph(b->graph, inputs, NULL);
  const Plan *plan = plan_under(b, options);
  expect_close(simulate_plan(plan, inputs), expected, 0);
  return plan;
}

Test(sizes, slices_of_a_constant_read_one_stored_copy) {
  for (int streams = 0; streams < 2; streams++) {
    Builder b = builder_new();
    const Plan *plan = plan_of_table_readers(
        &b, (PipelineOptions){.limits_total = streams, .budget = BUDGET_SMALLEST});
    cr_assert_leq(plan->weight_bytes, (512 + 1) * 128 * 4 + 64);
    cr_assert(streams || plan->arena_bytes <= 64);
    builder_done(&b);
  }
}

Test(sizes, a_few_rows_of_a_streamed_table_are_loaded_alone) {
  Builder b = builder_new();
  const Extent position = build_measure(&b, add_count(&b), "position", 0, 1020);
  build_yield(
      &b, VALUES(soften(&b, build_narrow(&b, table_of(&b, SHAPE(1, 1024, 64)), 1, position, 4))));
  const Tensors inputs = {(const Tensor *[]){count_of(b.graph->cx, 1020)}, 1};
  const Tensors expected = evaluate_graph(b.graph, inputs, NULL);
  const Plan *plan =
      plan_under(&b, (PipelineOptions){.limits_total = true, .budget = BUDGET_SMALLEST});
  cr_assert_lt(plan_total_bytes(plan), 4096);
  expect_close(simulate_plan(plan, inputs), expected, 0);
  builder_done(&b);
}

Test(checker, catches_what_is_wrong_only_at_some_sizes) {
  Builder b = builder_new();
  const Extent rows = add_dimension(&b, "rows", 1, 100);
  Value *x = add_input(&b, "x", SHAPE(rows, 8));
  Value *tail = soften(&b, build_narrow(&b, x, 0, extent_sub(rows, 3), 3));
  const Extent kept = measure_after(&b, add_count(&b), tail, 3);
  build_yield(&b, VALUES(soften(&b, build_narrow(&b, tail, 0, 0, kept))));
  Plan *plan = plan_of(&b);
  Layout *read = &step_of(plan, PRIM_SOFTMAX)->inputs[0].layout;
  const Layout sound = *read;
  read->offset = 97 * 8; // where the tail lies at the largest size
  expect_refusal(plan, "reaches outside the buffer x");
  read->offset = extent_mul(extent_sub(rows, extent_add(extent_mod(rows, 2), 2)), 8);
  expect_refusal(plan, "reaches outside the buffer x");
  read->offset = kept;
  expect_refusal(plan, "uses the size kept before it is known");
  *read = sound;
  cr_assert_eq(context_try(b.graph->cx, verify_plan, plan), STATUS_OK);
  plan->graph->body->requirements.count = 0;
  expect_refusal(plan, "reaches outside the buffer x");
  builder_done(&b);
}
