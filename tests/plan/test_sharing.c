// What the planner saves on small graphs, and that its checker can fail.
#include "tests/plan/plans.h"

#define IMAGE SHAPE(1, 16, 8, 8)
enum { IMAGE_BYTES = 16 * 8 * 8 * 4 };

Test(sharing, a_residual_accumulates_into_its_dying_input) {
  Builder b = builder_new();
  Value *x = convolve(&b, add_input(&b, "x", IMAGE), 16);
  for (int i = 0; i < 3; i++)
    x = build_binary(&b, OP_ADD, convolve(&b, convolve(&b, x, 16), 16), x);
  cr_assert_eq(plan_for(&b, x)->arena_bytes, 2 * IMAGE_BYTES);
  builder_done(&b);
}

Test(sharing, growing_concatenations_lie_in_one_buffer) {
  Builder b = builder_new();
  Values parts = {0};
  PUSH(b.graph->cx, &parts, convolve(&b, add_input(&b, "x", IMAGE), 16));
  for (int i = 0; i < 3; i++)
    PUSH(b.graph->cx, &parts, convolve(&b, build_concat(&b, parts, 1), 16));
  const Plan *plan = plan_for(&b, build_concat(&b, parts, 1));
  cr_assert_eq(count_copies(plan), 0);
  cr_assert_eq(plan->arena_bytes, 4 * IMAGE_BYTES);
  builder_done(&b);
}

Test(sharing, an_early_part_is_copied_where_holding_the_whole_would_cost_more) {
  Builder b = builder_new();
  Value *skip = convolve(&b, add_input(&b, "x", IMAGE), 16);
  skip->name = "skip";
  Value *deep = convolve(&b, convolve(&b, convolve(&b, convolve(&b, skip, 64), 64), 16), 48);
  const Plan *plan = plan_for(&b, build_concat(&b, VALUES(skip, deep), 1));
  cr_assert_eq(plan->arena_bytes, 9 * IMAGE_BYTES);
  cr_assert(
      was_said(b.graph, "skip is copied into a result of concat: holding the whole from so early"));
  builder_done(&b);
}

Test(sharing, a_loop_updates_its_state_in_place) {
  Builder b = builder_new();
  Value *first = convolve(&b, add_input(&b, "x", IMAGE), 16);
  Builder body = builder_nested(&b);
  build_yield(&body, VALUES(build_unary(&body, OP_TANH, add_input(&body, "state", IMAGE))));
  const Plan *plan =
      plan_for(&b, build_loop(&b, (LoopAttributes){5, 1}, VALUES(first), body.region).items[0]);
  cr_assert_eq(count_copies(plan), 0);
  cr_assert_eq(plan->arena_bytes, IMAGE_BYTES);
  builder_done(&b);
}

Test(sharing, a_carried_state_is_updated_in_place_once_it_has_been_read) {
  for (int convolves = 0; convolves < 2; convolves++) {
    Builder b = builder_new();
    Value *state = add_input(&b, "state", IMAGE);
    build_yield(&b, VALUES(convolves ? convolve(&b, state, 16) : build_unary(&b, OP_TANH, state)));
    PUSH(b.graph->cx, &b.graph->states, (GraphState){0, 0});
    const Plan *plan = plan_of(&b);
    cr_assert_eq(plan->io_bytes, IMAGE_BYTES);
    cr_assert_eq(count_copies(plan), convolves);
    cr_assert_eq(plan->arena_bytes == 0, !convolves);
    builder_done(&b);
  }
}

Test(sharing, branches_written_breadth_first_run_depth_first) {
  Builder b = builder_new();
  Value *x = add_input(&b, "x", IMAGE), *wide[3];
  for (int i = 0; i < 3; i++) wide[i] = convolve(&b, x, 128);
  for (int i = 0; i < 3; i++) wide[i] = convolve(&b, wide[i], 16);
  cr_assert_leq(plan_for(&b, build_concat(&b, (Values){wide, 3}, 1))->arena_bytes,
                (8 + 3) * IMAGE_BYTES);
  builder_done(&b);
}

Test(checker, catches_overlaps_early_deaths_and_overruns) {
  Builder b = builder_new();
  Plan *plan = plan_for(&b, convolve(&b, convolve(&b, add_input(&b, "x", IMAGE), 16), 16));
  Buffer *first = plan->steps.items[0]->outputs[0].buffer;
  const Buffer sound = *first;
  first->offset = plan->steps.items[1]->outputs[0].buffer->offset;
  expect_refusal(plan, "overlap at step 1");
  *first = sound;
  first->last--;
  expect_refusal(plan, "outside its lifetime");
  *first = sound;
  first->size -= 64;
  expect_refusal(plan, "reaches outside");
  builder_done(&b);
}
