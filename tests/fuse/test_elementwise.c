// Elementwise fusion, and the views that it and the other rules move about.
#include "ir/evaluate.h"
#include "passes/fuse/view.h"
#include "tests/fuse/model.h"

#define BATCH ranged(m, "batch", 2)
#define BLOCK SHAPE(BATCH, 3, 4)

// A tensor in the arena that no map computes.
static Value *computed(Model *m) {
  return named(m, build_softmax(op(m, "Softmax"), model_input(m, BLOCK), 2, false));
}

static void diamond(Model *m, const void *leaks) {
  Value *x = unary(m, OP_EXP, model_input(m, BLOCK)), *left = unary(m, OP_SIN, x);
  if (leaks) output(m, x);
  output(m, mul(m, left, plus(m, x, 2)));
}

Test(elementwise, a_diamond_is_computed_once) {
  const Node *map = find_node(FUSE(diamond, NULL), PRIM_MAP);
  cr_expect_eq(map->inputs.count, 1); // the number is a term
  cr_expect_eq(map->as.map.count, 6);
}

Test(elementwise, a_shared_value_is_not_computed_again) {
  cr_expect_eq(count_steps(FUSE(diamond, "leaks")), 2);
  cr_expect_eq(count_steps(FUSE(diamond, NULL, "elementwise")), 4);
}

static void through_views(Model *m, const void *joins_axes) {
  Value *y = model_input(m, BLOCK);
  y = mul(m, y, weight(m, SHAPE(3, 1)));
  y = unary(m, OP_SIN, narrow(m, transpose(m, y, SHAPE(2, 0, 1)), 0, 1, 2));
  const Shape shape = joins_axes ? SHAPE(extent_mul(2, BATCH), 3) : SHAPE(2, 1, BATCH, 3);
  output(m, unary(m, OP_EXP, reshape(m, y, shape)));
}

Test(elementwise, views_move_onto_the_inputs) {
  Graph *graph = FUSE(through_views, NULL);
  cr_expect_eq(count_steps(graph), 1);
  const Node *map = find_node(graph, PRIM_MAP);
  cr_expect_eq(shape_count(node_input(map, 1)->shape), 3); // the weight did not grow
  EXPECT_REMARK(FUSE(through_views, "joins axes"), "would copy its inputs");
}

static void into_reduction(Model *m, const void *widened) {
  model_input(m, BLOCK);
  Value *x = model_input(m, widened ? SHAPE(3, 1) : BLOCK);
  Value *y = add(m, mul(m, x, x), build_filled(&m->builder, m->type, BLOCK, 2));
  output(m, named(m, build_reduce(op(m, "ReduceSum"), OP_ADD, y, axis_bit(2))));
}

Test(elementwise, joins_a_reduction_and_keeps_its_extent) {
  cr_expect_eq(count_steps(FUSE(into_reduction, NULL)), 1);
  cr_expect_eq(count_nodes(FUSE(into_reduction, "by a number"), PRIM_REDUCE), 1);
}

static void small_gate(Model *m, const void *variant) {
  (void)variant;
  Value *gate = unary(m, OP_SIGMOID, model_input(m, SHAPE(3, 1)));
  output(m, mul(m, gate, model_input(m, BLOCK)));
}

Test(elementwise, a_small_tensor_is_not_computed_for_each_element) {
  Graph *graph = FUSE(small_gate, NULL);
  cr_expect_eq(count_steps(graph), 2);
  EXPECT_REMARK(graph, "computed again for each element");
}

static void long_sum(Model *m, const void *of_inputs) {
  Value *sum = computed(m);
  for (int i = 0; i < 30; i++) sum = add(m, sum, of_inputs ? model_input(m, BLOCK) : computed(m));
  output(m, sum);
}

Test(elementwise, does_not_keep_more_tensors_alive) {
  Graph *graph = FUSE(long_sum, NULL);
  cr_expect_eq(count_nodes(graph, PRIM_MAP), 30);
  EXPECT_REMARK(graph, "more tensors in memory");
}

static void sum_of_invariants(Model *m, const void *variant) {
  (void)variant;
  Value *invariants[] = {computed(m), computed(m), computed(m), computed(m)};
  const Builder outer = m->builder;
  m->builder = builder_nested(&outer);
  Value *sum = model_input(m, BLOCK);
  for (int i = 1; i < COUNT_OF(invariants); i++) sum = add(m, sum, invariants[i]);
  build_yield(&m->builder, VALUES(sum));
  Region *body = m->builder.region;
  m->builder = outer;
  output(m,
         build_loop(op(m, "Loop"), (LoopAttributes){2, 1}, VALUES(invariants[0]), body).items[0]);
}

Test(elementwise, what_a_loop_holds_throughout_costs_nothing_more) {
  cr_expect_eq(count_nodes(FUSE(sum_of_invariants, NULL), PRIM_MAP), 1);
}

static void gates(Model *m, const void *variant) {
  (void)variant;
  Value *all = computed(m), *gate[4];
  for (int i = 0; i < 4; i++) gate[i] = unary(m, OP_TANH, narrow(m, all, 2, i, 1));
  output(m, add(m, mul(m, gate[0], gate[1]), mul(m, gate[2], gate[3])));
}

Test(elementwise, may_widen_on_the_way_to_few_inputs) {
  cr_expect_eq(count_nodes(FUSE(gates, NULL), PRIM_MAP), 1);
}

static void long_chain(Model *m, const void *variant) {
  (void)variant;
  Value *x = model_input(m, SHAPE(3));
  for (int i = 0; i < 500; i++) x = unary(m, OP_SIN, plus(m, x, i));
  output(m, x);
}

Test(elementwise, expressions_are_bounded) {
  Graph *graphs[] = {FUSE(long_sum, "of inputs"), FUSE(long_chain, NULL)};
  for (int i = 0; i < COUNT_OF(graphs); i++) {
    cr_expect_leq(count_nodes(graphs[i], PRIM_MAP), i ? 50 : 3);
    FOR_EACH_NODE (node, graphs[i]->body)
      if (node->primitive == PRIM_MAP)
        cr_expect(node->inputs.count <= 12 && node->as.map.count <= 64);
  }
}

// Random graphs

static int64_t draw(uint64_t *state, int64_t limit) {
  *state = *state * 2862933555777941757U + 3037000493U;
  return (int64_t)((*state >> 33) % (uint64_t)limit);
}

static Value *random_view(Model *m, uint64_t *state, Value *x) {
  Shape shape = x->shape;
  int axis = (int)draw(state, shape.rank);
  const Extent count = shape_count(shape), extent = shape.dims[axis], factor = 2 + draw(state, 2);
  const Extent third = extent_div(extent, 3);
  Extent rest;
  switch (draw(state, 6)) {
  case 0:
    return transpose(m, x, permutation_moving(shape.rank, axis, (int)draw(state, shape.rank)));
  case 1: return narrow(m, x, axis, third, extent_sub(extent, third));
  case 2: return named(m, build_flip(op(m, "Slice"), x, axis));
  case 3:
    return reshape(m, x,
                   extent_divides(factor, count, &rest) ? SHAPE(factor, 1, rest) : SHAPE(count, 1));
  case 4:
    return named(m, build_slice(op(m, "Slice"), x, shape_filled(shape.rank, 0),
                                shape_with(shape_filled(shape.rank, 1), axis, 2),
                                shape_with(shape, axis, extent_ceil_div(extent, 2))));
  default:
    return named(
        m, build_broadcast(op(m, "Expand"), x, shape_with(shape, axis, extent == 1 ? 2 : extent)));
  }
}

static Value *random_operand(Model *m, uint64_t *state, Values earlier, Shape shape) {
  for (int i = 0; i < 4; i++) {
    Value *value = earlier.items[draw(state, earlier.count)];
    if (shape_broadcasts_to(value->shape, shape)) return value;
  }
  for (int axis = 0; axis < shape.rank; axis++)
    if (draw(state, 2)) shape.dims[axis] = 1;
  return draw(state, 2) ? weight(m, shape) : model_input(m, shape);
}

static Value *random_input(Model *m, uint64_t seed, int64_t width) {
  return model_input(m, SHAPE(ranged(m, "batch", 4), seed % 2 ? ranged(m, "length", 3) : 3, width));
}

static void random_graph(Model *m, const void *seed) {
  static const ScalarOp unaries[] = {OP_SIN, OP_RELU, OP_TANH, OP_NEG, OP_SIGMOID};
  static const ScalarOp binaries[] = {OP_ADD, OP_MUL, OP_SUB, OP_MAX};
  uint64_t state = *(const uint64_t *)seed;
  Values values = {0};
  Value *x = random_input(m, state, 6);
  for (int i = 0; i < 24; i++) {
    PUSH(m->cx, &values, x);
    const int64_t choice = draw(&state, 16);
    const Extent last = x->shape.dims[x->shape.rank - 1];
    if (choice < 5) {
      x = random_view(m, &state, x);
    } else if (choice < 8) {
      x = unary(m, unaries[draw(&state, COUNT_OF(unaries))], x);
    } else if (choice < 13) {
      Value *y = random_operand(m, &state, values, x->shape);
      x = binary(m, binaries[draw(&state, COUNT_OF(binaries))], x, y);
    } else if (choice < 15) {
      x = matmul(m, x, weight(m, SHAPE(last, 3)));
    } else {
      x = batch_norm(m, x);
    }
    if (draw(&state, 16) == 0) output(m, x);
  }
  output(m, named(m, build_reduce(op(m, "ReduceSum"), OP_ADD, x, axis_bit(0))));
}

Test(elementwise, random_graphs_keep_their_results) {
  int64_t joined = 0;
  for (uint64_t seed = 1; seed <= 200; seed++)
    joined +=
        fusions(FUSE(random_graph, &seed, .tolerance = 1e-3, .may_differ = true), "elementwise");
  cr_expect_gt(joined, 200);
}

// A chain of views, and beside it the same elements as view_resolve and view_build find them.
static void view_and_its_rebuilding(Model *m, const void *seed) {
  uint64_t state = *(const uint64_t *)seed;
  Value *x = random_input(m, state, 7);
  for (int i = 0; i < 5; i++) x = random_view(m, &state, x);
  View view = view_resolve(view_of(x, x->shape));
  output(m, x);
  output(m, view_build(op(m, "Rebuilt"), &view));
}

static void assert_rebuilt_exactly(Graph *graph, Shape input, uint64_t seed) {
  const Tensor *x = tensor_new(graph->cx, TYPE_F32, input);
  for (int64_t i = 0; i < tensor_count(x); i++) tensor_set(x, i, (Scalar){.f = (double)i});
  Tensors results = evaluate_graph(graph, (Tensors){&x, 1}, NULL);
  cr_assert(tensor_equal(results.items[0], results.items[1]), "seed %d", (int)seed);
}

Test(views, are_resolved_and_rebuilt_exactly) {
  for (uint64_t seed = 1; seed <= 1000; seed++) {
    Graph *pinned = model_build(view_and_its_rebuilding, &seed);
    assert_rebuilt_exactly(pinned, SHAPE(4, 3, 7), seed);
    model_release(pinned);
    Graph *varying = model_build_ranged(view_and_its_rebuilding, &seed);
    for (int batch = 0; batch <= 4; batch++)
      assert_rebuilt_exactly(varying, SHAPE(batch, seed % 2 ? (batch + seed / 2) % 4 : 3, 7), seed);
    model_release(varying);
  }
}
