// Building, folding, printing and verifying graphs.
#include "tests/ir/support.h"

#include <string.h>

static Value *floats(Builder *b, Shape shape, const float *numbers) {
  return build_constant(b, tensor_wrap(b->graph->cx, TYPE_F32, shape, numbers));
}

static void expect_elements(const Value *value, const double *expected) {
  cr_assert(value->constant);
  for (int64_t i = 0; i < shape_count(value->shape); i++)
    cr_assert_float_eq(tensor_get_float(value->constant, i), expected[i], 1e-6);
}

Test(fold, constants_leave_no_nodes) {
  Builder b = builder_new();
  static const float numbers[] = {1, 2, 3, 4, 5, 6};
  Value *x = floats(&b, SHAPE(2, 3), numbers);
  expect_elements(build_matmul(&b, x, build_transpose(&b, x, SHAPE(1, 0))),
                  (double[]){14, 32, 32, 77});
  expect_elements(build_mean(&b, x, axis_bit(0)), (double[]){2.5, 3.5, 4.5});
  expect_elements(build_scan(&b, OP_MUL, build_flip(&b, x, 1), 1), (double[]){3, 6, 6, 6, 30, 120});
  expect_elements(build_sort(&b, x, 1, 2, true), (double[]){2, 1, 2, 1});
  const ConvAttributes conv = {{1, {3}, {2}, {1}, {1}, {1}}, .groups = 1};
  expect_elements(build_conv(&b, conv, floats(&b, SHAPE(1, 1, 6), numbers),
                             floats(&b, SHAPE(1, 1, 3), numbers), NULL),
                  (double[]){8, 20, 32});
  cr_assert_null(b.region->first);
  builder_done(&b);
}

Test(fold, views_and_filled_tensors_take_no_memory) {
  Builder b = builder_new();
  Value *huge = build_filled(&b, TYPE_F32, SHAPE(1 << 15, 1 << 15), 2);
  double number;
  cr_assert(value_is_number(build_transpose(&b, build_binary(&b, OP_MUL, huge, huge), SHAPE(1, 0)),
                            &number));
  cr_assert_eq(number, 4);
  cr_assert_leq(b.graph->folded_bytes, 4);
  builder_done(&b);
}

Test(fold, a_narrow_weight_is_not_widened) {
  Builder b = builder_new();
  cr_assert_null(
      build_cast(&b, build_constant(&b, tensor_new(b.graph->cx, TYPE_I8, SHAPE(64, 64))), TYPE_F32)
          ->constant);
  cr_assert(
      build_cast(&b, build_constant(&b, tensor_new(b.graph->cx, TYPE_I8, SHAPE(64))), TYPE_F32)
          ->constant);
  builder_done(&b);
}

static void multiply_unequal(Context *cx, void *builder) {
  (void)cx;
  build_matmul(builder, add_input(builder, "x", SHAPE(2, 3)), add_input(builder, "y", SHAPE(4, 5)));
}

Test(build, inference_names_both_shapes) {
  Builder b = builder_new();
  cr_assert_eq(context_try(b.graph->cx, multiply_unequal, &b), STATUS_BAD_INPUT);
  cr_assert_str_eq(b.graph->cx->message, "[2,3] cannot be multiplied by [4,5]");
  builder_done(&b);
}

static void verify(Context *cx, void *graph) {
  (void)cx;
  graph_verify(graph, "a test");
}

Test(graph, the_verifier_sees_a_use_before_its_definition_and_sorting_mends_it) {
  Builder b = builder_new();
  Value *first = build_unary(&b, OP_EXP, add_input(&b, "x", SHAPE(2)));
  Value *second = build_with_number(&b, OP_ADD, first, 1);
  build_yield(&b, VALUES(second));
  node_move_before(second->producer, first->producer);
  cr_assert_eq(context_try(b.graph->cx, verify, b.graph), STATUS_BAD_INPUT);
  cr_assert(strstr(b.graph->cx->message, "where it is not defined"));

  region_sort(b.graph, b.region);
  cr_assert_eq(context_try(b.graph->cx, verify, b.graph), STATUS_OK);
  Text text = text_new(b.graph->cx);
  graph_print(b.graph, &text);
  cr_assert_str_eq(text.chars, "graph(%0 float32[2] \"x\") {\n"
                               "  %1 float32[2] = map(%0) EXP($0)\n"
                               "  %3 float32[2] = map(%1, float32[]{1}) ADD($0,$1)\n"
                               "  yield(%3)\n"
                               "}\n");
  builder_done(&b);
}
