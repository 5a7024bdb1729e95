// What only arises where sizes vary. The other files' models are ranged too, by fuse_checked.
#include "ir/descriptor.h"
#include "tests/fuse/model.h"

#include <math.h>

enum { LONGEST = 6, DEPTH = 3 };
#define LENGTH ranged_from(m, "length", 1, LONGEST)
#define BATCH ranged(m, "batch", 3)

static Value *softmax(Model *m, Value *x) {
  return named(m, build_softmax(op(m, "Softmax"), x, x->shape.rank - 1, false));
}

static Value *scores_of(Model *m, Extent length) {
  Value *q = model_input(m, SHAPE(BATCH, length, DEPTH));
  return matmul(m, q, model_input(m, SHAPE(BATCH, DEPTH, length)));
}

static void attend(Model *m, Value *scores) {
  Value *weights = softmax(m, scores);
  output(m, matmul(m, weights, model_input(m, SHAPE(BATCH, weights->shape.dims[2], DEPTH))));
}

static Node *expect_one_attention(Graph *graph, int steps) {
  cr_expect_eq(count_steps(graph), steps);
  return find_node(graph, PRIM_ATTENTION);
}

// Masks

// As transformers does: a position that does not follow the one before begins another sequence.
static Value *same_sequence(Model *m) {
  Builder *b = op(m, "Mask");
  Value *positions = build_iota(b, 1, 0, LENGTH);
  Value *shifted = build_concat(b, VALUES(build_ints(b, (int64_t[]){-1}, 1), positions), 0);
  Value *step = build_binary(b, OP_SUB, positions, build_narrow(b, shifted, 0, 0, LENGTH));
  Value *starts = build_unary(b, OP_NOT, build_with_number(b, OP_EQUAL, step, 1));
  Value *sequence = build_scan(b, OP_ADD, build_cast(b, starts, TYPE_I64), 0);
  Value *keys = build_iota(b, 2, 1, LENGTH), *queries = build_iota(b, 2, 0, LENGTH);
  Value *same = build_binary(b, OP_EQUAL, build_gather(b, sequence, 0, VALUES(keys)),
                             build_gather(b, sequence, 0, VALUES(queries)));
  return build_binary(b, OP_BIT_AND, same, build_binary(b, OP_LESS_EQUAL, keys, queries));
}

static void packed_sequences(Model *m, const void *variant) {
  (void)variant;
  Value *scores = scores_of(m, LENGTH);
  attend(m, ternary(m, OP_SELECT, same_sequence(m), scores, number(m, -INFINITY)));
}

Test(sizes, a_mask_from_a_running_sum_of_positions_is_causal) {
  Node *node = expect_one_attention(FUSE_RANGED(packed_sequences, NULL), 1);
  cr_expect(node->as.attention.causal && !node_input(node, ATTENTION_MASK));
}

// The key that lies `ahead` of each query, and none before it. The last rows have none.
static void keys_ahead(Model *m, const void *ahead) {
  Value *scores = scores_of(m, LENGTH);
  Builder *b = op(m, "Mask");
  Value *first = build_with_number(b, OP_ADD, build_iota(b, 2, 0, LENGTH), *(const int *)ahead);
  first = build_with_number(b, OP_MIN, first, LONGEST - 1);
  Value *visible = build_binary(b, OP_LESS_EQUAL, first, build_iota(b, 2, 1, LENGTH));
  attend(m, ternary(m, OP_SELECT, visible, scores, number(m, -1e4)));
}

Test(sizes, a_row_may_be_wholly_hidden_only_in_a_short_run) {
  expect_one_attention(FUSE_RANGED(keys_ahead, &(int){0}), 1);
  cr_expect_gt(count_steps(FUSE_RANGED(keys_ahead, &(int){1})), 1);
}

typedef struct {
  ScalarOp op;
  bool hides; // the comparison is of the query with the key, and hides where it holds
  int query_offset;
} Comparison;

static void too_long_to_fold(Model *m, const void *variant) {
  const Comparison *c = variant;
  const Extent length = ranged_from(m, "length", 1, 10000);
  Value *scores = scores_of(m, length), *zero = number(m, 0), *fill = number(m, -3e38);
  Builder *b = op(m, "Mask");
  Value *query = build_with_number(b, OP_ADD, build_iota(b, 2, 0, length), c->query_offset),
        *key = build_iota(b, 2, 1, length);
  Value *holds = binary(m, c->op, c->hides ? query : key, c->hides ? key : query);
  attend(m, add(m, scores,
                ternary(m, OP_SELECT, holds, c->hides ? fill : zero, c->hides ? zero : fill)));
}

Test(sizes, a_comparison_of_positions_is_causal_at_any_length) {
  const Comparison causal[] = {
      {OP_LESS_EQUAL, false, 0}, {OP_LESS, false, 1}, {OP_LESS, true, 0}, {OP_LESS_EQUAL, true, 1}};
  for (int i = 0; i < 2 * COUNT_OF(causal); i++) {
    Comparison comparison = causal[i / 2];
    comparison.query_offset ^= i % 2;
    Graph *graph = model_build_ranged(too_long_to_fold, &comparison);
    model_fuse(graph, false);
    cr_expect_eq(expect_one_attention(graph, 1 + i % 2)->as.attention.causal, i % 2 == 0);
  }
}

static void keys_transposed_as_pytorch_does(Model *m, const void *variant) {
  (void)variant;
  Value *k = transpose(m, model_input(m, SHAPE(BATCH, LENGTH, 2, DEPTH)), SHAPE(0, 2, 1, 3));
  k = transpose(m, reshape(m, k, SHAPE(extent_mul(BATCH, 2), LENGTH, DEPTH)), SHAPE(0, 2, 1));
  output(m, reshape(m, k, SHAPE(BATCH, 2, DEPTH, LENGTH)));
}

Test(sizes, a_batch_is_not_joined_to_the_heads_only_to_be_parted) {
  cr_expect_eq(count_nodes(FUSE_RANGED(keys_transposed_as_pytorch_does, NULL), PRIM_RESHAPE), 0);
}

static void gathered_positions(Model *m, const void *from_the_end) {
  Builder *b = op(m, "Gather");
  Value *table = weight(m, SHAPE(LENGTH));
  Value *indices = from_the_end ? build_ints(b, (int64_t[]){-1}, 1) : build_iota(b, 1, 0, LENGTH);
  Value *both = build_concat(b, VALUES(build_gather(b, table, 0, VALUES(indices)), table), 0);
  output(m, add(m, model_input(m, SHAPE(LENGTH, 1)), both));
}

Test(sizes, what_depends_on_where_a_prefix_ends_is_not_folded) {
  cr_expect_eq(count_nodes(FUSE_RANGED(gathered_positions, "from the end"), PRIM_GATHER), 1);
  Graph *graph = FUSE_RANGED(gathered_positions, NULL);
  cr_expect(count_nodes(graph, PRIM_GATHER) == 0 && count_nodes(graph, PRIM_CONCAT) == 1);
}

// Scalars

static Value *size_of(Model *m, Extent extent) {
  return named(m, build_extent(op(m, "Cast"), m->type, extent));
}

static void scaled_by_length(Model *m, const void *after_a_mask) {
  Value *scores = times(m, scores_of(m, LENGTH), 0.5), *mask = model_input(m, SHAPE(LENGTH));
  Value *root = unary(m, OP_SQRT, size_of(m, LENGTH));
  attend(m, after_a_mask ? binary(m, OP_DIV, add(m, scores, mask), root)
                         : add(m, binary(m, OP_DIV, scores, root), mask));
}

Test(sizes, the_queries_take_a_scale_that_varies) {
  expect_one_attention(FUSE_RANGED(scaled_by_length, NULL), 2);
  EXPECT_REMARK(FUSE_RANGED(scaled_by_length, "after a mask"), "a mask whose scale varies");
}

typedef enum { BY_LENGTH, BY_ITS_RECIPROCAL, BY_ONE_LESS, BY_THE_LONGEST } Divisor;

static void rms_norm(Model *m, const void *divisor) {
  Value *x = model_input(m, SHAPE(BATCH, LENGTH));
  Value *mean = named(m, build_reduce(op(m, "ReduceSum"), OP_ADD, mul(m, x, x), axis_bit(1)));
  const Divisor by = *(const Divisor *)divisor;
  Value *count = size_of(m, by == BY_THE_LONGEST ? LONGEST : extent_sub(LENGTH, by == BY_ONE_LESS));
  mean = by == BY_ITS_RECIPROCAL ? mul(m, unary(m, OP_RECIPROCAL, count), mean)
                                 : binary(m, OP_DIV, mean, count);
  output(m, binary(m, OP_DIV, x, unary(m, OP_SQRT, plus(m, mean, 0.01))));
}

Test(sizes, a_mean_is_a_sum_divided_by_the_run_s_own_count) {
  for (Divisor by = BY_LENGTH; by <= BY_ITS_RECIPROCAL; by++) {
    Graph *graph = FUSE_RANGED(rms_norm, &by);
    cr_expect(fusions(graph, "rmsnorm") == 1 && count_nodes(graph, PRIM_SIZES) == 0);
  }
  EXPECT_REMARK(FUSE_RANGED(rms_norm, &(Divisor){BY_ONE_LESS}), "a sum divided by length-1");
  EXPECT_REMARK(FUSE_RANGED(rms_norm, &(Divisor){BY_THE_LONGEST}), "a sum divided by 6");
}

static void means(Model *m, const void *count) {
  for (int i = 0; i < *(const int *)count; i++) {
    Value *x = model_input(m, SHAPE(BATCH, LENGTH));
    output(m, named(m, build_mean(op(m, "ReduceMean"), x, axis_bit(1))));
  }
}

Test(sizes, a_divisor_is_converted_once_or_in_passing) {
  Graph *graph = FUSE_RANGED(means, &(int){3});
  cr_expect(count_nodes(graph, PRIM_SIZES) == 1 && count_nodes(graph, PRIM_MAP) == 3 + 1);
  cr_expect_eq(count_nodes(FUSE_RANGED(means, &(int){1}), PRIM_MAP), 1);
}

// Sizes that must agree

static void mask_of_other_names(Model *m, const void *variant) {
  (void)variant;
  const Shape shape = SHAPE(ranged(m, "batch.mask", 3), 1, ranged_from(m, "keys", 1, LONGEST));
  Value *mask = model_input(m, shape);
  attend(m, add(m, mask, times(m, scores_of(m, LENGTH), 0.5)));
}

Test(sizes, two_names_for_one_dimension_hide_no_pattern) {
  Graph *graph = FUSE_RANGED(mask_of_other_names, NULL);
  expect_one_attention(graph, 1);
  cr_expect_eq(graph->body->requirements.count, 2);
}

static void keys_of_another_formula(Model *m, const void *variant) {
  (void)variant;
  const Extent even = extent_mul(2, extent_div(LENGTH, 2));
  Value *x = model_input(m, SHAPE(BATCH, DEPTH, LENGTH)),
        *q = model_input(m, SHAPE(BATCH, 2, DEPTH));
  attend(m, narrow(m, plus(m, times(m, matmul(m, q, x), 0.5), 1), 2, 0, even));
}

Test(sizes, a_slice_of_the_scores_moves_to_the_keys) {
  expect_one_attention(FUSE_RANGED(keys_of_another_formula, NULL), 1);
}

// Halves a signal twice, and adds each level, doubled again, to the one above.
static Value *pyramid(Model *m, Value *x, int levels) {
  if (!levels) return x;
  const Extent half = extent_div(x->shape.dims[0], 2);
  Value *lower = named(m, build_slice(op(m, "Slice"), x, SHAPE(0), SHAPE(2), SHAPE(half)));
  lower = pyramid(m, softmax(m, lower), levels - 1);
  return add(m, x, concat(m, VALUES(lower, lower), 0));
}

static void two_levels(Model *m, const void *variant) {
  (void)variant;
  output(m, pyramid(m, softmax(m, model_input(m, SHAPE(ranged_from(m, "length", 1, 14)))), 2));
}

Test(sizes, a_dimension_that_must_go_in_steps_is_conformed_once) {
  Graph *graph = FUSE_RANGED(two_levels, NULL);
  cr_expect_eq(count_nodes(graph, PRIM_SLICE), 2 + 1);
  cr_expect_eq(extent_largest(region_results(graph->body).items[0]->shape.dims[0]), 12);
}

static void squeezed_batch(Model *m, const void *has_a_branch) {
  Value *x = model_input(m, SHAPE(BATCH, DEPTH));
  output(m, named(m, build_mean(op(m, "ReduceMean"), x, axis_bit(0))));
  output(m, named(m, build_squeeze(op(m, "Squeeze"), x, axis_bit(0))));
  if (!has_a_branch) return;
  Builder *b = op(m, "If"), branches[] = {builder_nested(b), builder_nested(b)};
  Value *is_long =
      build_binary(b, OP_LESS, build_extent(b, TYPE_I64, 1), build_extent(b, TYPE_I64, BATCH));
  for (int i = 0; i < 2; i++)
    build_yield(&branches[i], VALUES(build_pick(&branches[i], x, 0, 1 - i)));
  output(m, build_if(b, is_long, branches[0].region, branches[1].region).items[0]);
}

Test(sizes, a_dimension_that_must_be_one_number_becomes_it) {
  cr_expect_eq(count_nodes(FUSE_RANGED(squeezed_batch, NULL), PRIM_SIZES), 0);
  cr_expect_eq(count_nodes(FUSE_RANGED(squeezed_batch, "a branch for more"), PRIM_IF), 1);
}

// Nothing proves that the table has the rows that are taken from it.
static void rows_of_a_table(Model *m, const void *variant) {
  (void)variant;
  Value *y = mul(m, model_input(m, SHAPE(LENGTH, DEPTH)), weight(m, SHAPE(LENGTH, 1)));
  output(m, add(m, narrow(m, y, 0, 1, BATCH), model_input(m, SHAPE(BATCH, DEPTH))));
}

Test(sizes, a_slice_that_a_requirement_vouches_for_moves_without_a_gather) {
  cr_expect_eq(count_steps(FUSE_RANGED(rows_of_a_table, NULL)), 1);
}

// Measured sizes

static Value *as_many_as_are_positive(Model *m, Value *x) {
  Builder *b = op(m, "Count");
  Value *is_positive = build_binary(b, OP_LESS, number(m, 0), x);
  Value *ranks = build_scan(b, OP_ADD, build_cast(b, is_positive, TYPE_I64), 0);
  Value *count = build_pick(b, ranks, 0, extent_sub(x->shape.dims[0], 1));
  return narrow(m, x, 0, 0, build_measure(b, count, "kept", 0, x->shape.dims[0]));
}

static void measured_twice(Model *m, const void *variant) {
  (void)variant;
  Value *x = unary(m, OP_SIN, model_input(m, SHAPE(LENGTH)));
  Value *gate = unary(m, OP_SIGMOID, as_many_as_are_positive(m, x));
  output(m, mul(m, as_many_as_are_positive(m, x), gate));
}

Test(sizes, one_count_is_measured_once) {
  Graph *graph = FUSE_RANGED(measured_twice, NULL);
  cr_expect(count_nodes(graph, PRIM_MEASURE) == 1 && fusions(graph, "silu") == 1);
  cr_expect_eq(graph->body->requirements.count, 0);
}

static void masked_by_its_length(Model *m, const void *lacks_one) {
  Value *x = as_many_as_are_positive(m, model_input(m, SHAPE(LENGTH)));
  Value *length = node_input(m->builder.region->measures, 0);
  Builder *b = op(m, "Mask");
  if (lacks_one) length = build_with_number(b, OP_SUB, length, 1);
  Value *mask = build_binary(b, OP_LESS, build_iota(b, 1, 0, x->shape.dims[0]), length);
  output(m, mul(m, softmax(m, x), build_cast(b, mask, m->type)));
}

Test(sizes, a_mask_that_its_sequence_fills_is_gone) {
  const int steps = count_steps(FUSE_RANGED(masked_by_its_length, NULL));
  cr_expect_eq(steps, 4); // counting takes three, and the softmax
  cr_expect_gt(count_steps(FUSE_RANGED(masked_by_its_length, "lacking one")), steps);
}

// The product comes before the measure, and its residual after.
static void late_residual(Model *m, const void *variant) {
  (void)variant;
  Value *x = model_input(m, SHAPE(LENGTH, DEPTH)),
        *y = matmul(m, x, weight(m, SHAPE(DEPTH, DEPTH)));
  const Extent kept = as_many_as_are_positive(m, model_input(m, SHAPE(LENGTH)))->shape.dims[0];
  output(m, unary(m, OP_RELU, add(m, narrow(m, y, 0, 0, kept), narrow(m, x, 0, 0, kept))));
}

Test(sizes, a_product_makes_only_the_rows_that_are_kept) {
  const Node *product = find_node(FUSE_RANGED(late_residual, NULL), PRIM_MATMUL);
  cr_expect(node_input(product, MATMUL_RESIDUAL) && product->as.matmul.activation.op == OP_RELU);
}

// Loops

static Value *gate(Model *m, Value *all, int i, ScalarOp function) {
  return unary(m, function, narrow(m, all, 1, i * DEPTH, DEPTH));
}

static void cell_in_a_loop(Model *m, const void *variant) {
  (void)variant;
  const Shape state = SHAPE(BATCH, DEPTH), gates = SHAPE(DEPTH, 4 * DEPTH);
  Value *sequence = model_input(m, SHAPE(ranged(m, "length", 4), BATCH, DEPTH));
  Value *zeros = build_filled(&m->builder, m->type, state, 0);
  const Builder outer = m->builder;
  m->builder = builder_nested(&outer);
  Value *h = model_input(m, state), *c = model_input(m, state), *x = model_input(m, state);
  Value *all = matmul(m, x, weight(m, gates));
  all = add(m, all, matmul(m, h, weight(m, gates)));
  c = add(m, mul(m, gate(m, all, 0, OP_SIGMOID), c),
          mul(m, gate(m, all, 1, OP_SIGMOID), gate(m, all, 2, OP_TANH)));
  h = mul(m, gate(m, all, 3, OP_SIGMOID), unary(m, OP_TANH, c));
  build_yield(&m->builder, VALUES(h, c, h));
  Region *body = m->builder.region;
  m->builder = outer;
  const Values results = build_loop(op(m, "Loop"), (LoopAttributes){sequence->shape.dims[0], 2},
                                    VALUES(zeros, zeros, sequence), body);
  output(m, results.items[0]);
  output(m, results.items[2]);
}

Test(sizes, a_cell_is_one_step_of_a_loop_whose_trips_and_batch_vary) {
  cr_expect_eq(fusions(FUSE(cell_in_a_loop, NULL), "lstm"), 1);
}
