// Building and evaluating graphs whose sizes vary.
#include "ir/descriptor.h"
#include "tests/ir/support.h"

#include <string.h>

static Value *shape_of(Builder *b, const Value *x) {
  return build_sizes(b, SHAPE(x->shape.rank), x->shape.dims);
}

typedef struct {
  Graph *graph;
  Tensors inputs, results;
} Run;

static void evaluate(Context *cx, void *argument) {
  (void)cx;
  Run *run = argument;
  run->results = evaluate_graph(run->graph, run->inputs, NULL);
}

// On vectors of ones. NULL if the run fails.
static const Tensor *run_on_lengths(Builder *b, Shape lengths) {
  Context *cx = b->graph->cx;
  Run run = {b->graph};
  for (int i = 0; i < lengths.rank; i++)
    PUSH(cx, &run.inputs, build_filled(b, TYPE_F32, SHAPE(lengths.dims[i]), 1)->constant);
  return context_try(cx, evaluate, &run) == STATUS_OK ? run.results.items[0] : NULL;
}

Test(varying, arithmetic_on_shapes_leaves_formulas_and_constants) {
  Builder b = builder_new();
  const Extent length = add_dimension(&b, "length", 1, 64);
  Value *shape = shape_of(&b, add_input(&b, "x", SHAPE(length, 6)));
  cr_assert_eq(tensor_get_int(build_pick(&b, shape, 0, 1)->constant, 0), 6);
  Value *count = build_with_number(&b, OP_DIV, build_reduce(&b, OP_MUL, shape, axis_bit(0)), 4);
  cr_assert_eq(value_extents(b.graph->cx, count)[0], extent_div(extent_mul(length, 3), 2));
  cr_assert(build_with_number(&b, OP_EQUAL, shape, -1)->constant);
  cr_assert_null(value_extents(b.graph->cx, build_with_number(&b, OP_EQUAL, shape, 5)));
  builder_done(&b);
}

Test(varying, a_mask_of_positions_is_folded_once_at_the_largest_size) {
  Builder b = builder_new();
  const Extent length = add_dimension(&b, "length", 1, 9);
  add_input(&b, "x", SHAPE(length));
  Value *rows = build_unsqueeze(&b, build_iota(&b, 1, 0, length), 1);
  Value *mask = build_binary(&b, OP_LESS_EQUAL, build_iota(&b, 2, 1, length), rows);
  cr_assert(shape_equal(value_at_largest(mask)->shape, SHAPE(9, 9)));
  build_yield(&b, VALUES(build_mean(&b, build_cast(&b, mask, TYPE_F32), axes_between(0, 2))));
  graph_verify(b.graph, "building");
  cr_assert_float_eq(tensor_get_float(run_on_lengths(&b, SHAPE(4)), 0), 10.0 / 16, 1e-6);
  cr_assert_null(run_on_lengths(&b, SHAPE(10)));
  cr_assert_str_eq(b.graph->cx->message, "the dimension 'length' is 10, outside its range of 1..9");
  builder_done(&b);
}

Test(varying, extents_that_must_agree_are_required_to) {
  Builder b = builder_new();
  Value *x = add_input(&b, "x", SHAPE(add_dimension(&b, "n", 2, 20)));
  Value *y = add_input(&b, "y", SHAPE(add_dimension(&b, "m", 2, 10)));
  Value *pairs = build_binary(&b, OP_ADD, x, y);
  build_yield(&b, VALUES(build_reshape(&b, pairs, SHAPE(extent_div(y->shape.dims[0], 2), 2))));
  cr_assert(shape_equal(run_on_lengths(&b, SHAPE(6, 6))->layout.shape, SHAPE(3, 2)));
  cr_assert_null(run_on_lengths(&b, SHAPE(6, 8)));
  cr_assert_str_eq(b.graph->cx->message, "axis 0 of [n] must be m when 'n' is 6 and 'm' is 8");
  cr_assert_null(run_on_lengths(&b, SHAPE(7, 7)));
  cr_assert(strstr(b.graph->cx->message, "when 'm' is 7"));
  builder_done(&b);
}

Test(varying, a_node_that_mentions_a_measured_size_reads_its_measure) {
  Builder b = builder_new();
  Value *x = add_input(&b, "x", SHAPE(add_dimension(&b, "n", 0, 20)));
  Value *total = build_cast(&b, build_reduce(&b, OP_ADD, x, axis_bit(0)), TYPE_I64);
  const Extent found = build_measure(&b, build_reshape(&b, total, SCALAR_SHAPE), "found", 0, 5);
  const Node *measure = b.region->last;
  Value *positions = build_iota(&b, 1, 0, found);
  build_yield(&b, VALUES(positions));
  cr_assert_eq(node_reads(b.graph->cx, positions->producer).items[1], node_output(measure, 0));
  cr_assert_eq(tensor_count(run_on_lengths(&b, SHAPE(0))), 0);
  cr_assert_eq(tensor_get_int(run_on_lengths(&b, SHAPE(5)), 4), 4);
  cr_assert_null(run_on_lengths(&b, SHAPE(6)));
  cr_assert(strstr(b.graph->cx->message, "the size 'found' is 6"));
  builder_done(&b);
}
