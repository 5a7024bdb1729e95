// The passes after fusion, on graphs whose sizes vary.
#include "ir/descriptor.h"
#include "passes/rewrite/rewrite.h"
#include "tests/fuse/model.h"

enum { WIDTH = 8, LONGEST = 40 };
#define LENGTH ranged_from(m, "length", 1, LONGEST)
#define BATCH ranged(m, "batch", 3)

static Value *dense(Model *m, Value *x) { return matmul(m, x, weight(m, SHAPE(WIDTH, WIDTH))); }

// It has a kernel for everything but normalisation.
static Target target_of(Graph *graph, Target target) {
  for (Primitive primitive = 0; primitive < PRIM_LIMIT; primitive++) {
    Kernel *kernel = NEW(graph->cx, Kernel);
    *kernel = (Kernel){"any", primitive, .last_resort = primitive == PRIM_CONV};
    if (primitive != PRIM_NORMALIZE) PUSH(graph->cx, &target.kernels, kernel);
  }
  return target;
}

#define DEFINE_PASS(name, pass, ...)                                                               \
  static void name(Graph *graph) {                                                                 \
    const Target target = target_of(graph, (Target){__VA_ARGS__});                                 \
    pass(graph, &target);                                                                          \
  }
DEFINE_PASS(to_fp16, lower_precision, .precision = PRECISION_FP16)
DEFINE_PASS(widen, widen_halves, .precision = PRECISION_TF32)
DEFINE_PASS(to_kernels, decompose, 0)
DEFINE_PASS(join, join_projections, .joins_projections = true)
DEFINE_PASS(samples, find_samples, .spends_freely = true)

static void positions_and_a_mean(Model *m, const void *variant) {
  (void)variant;
  Value *y =
      add(m, dense(m, model_input(m, SHAPE(LENGTH, WIDTH))), weight(m, SHAPE(LENGTH, WIDTH)));
  output(m, dense(m, sub(m, y, named(m, build_mean(op(m, "ReduceMean"), y, axis_bit(0))))));
}

Test(ranged, a_table_of_positions_is_narrowed_ahead_of_the_run) {
  Graph *graph = FUSE_RANGED(positions_and_a_mean, .tolerance = 1e-2, .afterwards = to_fp16);
  const Value *table = value_at_largest(node_input(find_node(graph, PRIM_MATMUL), MATMUL_RESIDUAL));
  cr_expect(table && table->type == TYPE_F16);
}

// Angles up to 39,000, whose sines need more digits than a half has.
static void sines_of_positions(Model *m, const void *variant) {
  (void)variant;
  m->type = TYPE_F16;
  Value *x = model_input(m, SHAPE(LENGTH));
  Builder *b = op(m, "Range");
  Value *angles = times(m, build_cast(b, build_iota(b, 1, 0, LENGTH), TYPE_F16), 999);
  output(m, unary(m, OP_SIN, add(m, angles, times(m, x, 0))));
}

Test(ranged, a_prefix_of_a_folded_half_keeps_its_digits) {
  Graph *graph = model_build_ranged(sines_of_positions, NULL);
  widen(graph);
  const Value *angles = node_input(find_node(graph, PRIM_SLICE), 0);
  cr_expect_eq(tensor_get_float(angles->constant, LONGEST - 1), 999 * (LONGEST - 1));
}

static void shallow_product(Model *m, const void *variant) {
  (void)variant;
  const Extent depth = ranged(m, "depth", 3);
  Value *x = model_input(m, SHAPE(BATCH, 2, depth));
  output(m, unary(m, OP_SIN, matmul(m, x, model_input(m, SHAPE(depth, 5)))));
}

Test(ranged, a_formula_of_a_varying_number_of_terms_stays_out_of_tf32) {
  cr_expect_eq(count_nodes(FUSE_RANGED(shallow_product, .afterwards = widen), PRIM_MATMUL), 0);
}

static void norms_after_a_conv(Model *m, const void *variant) {
  (void)variant;
  Value *x = model_input(m, SHAPE(BATCH, 2, ranged_from(m, "height", 1, 5), 3));
  x = conv(m, x, model_input(m, SHAPE(WIDTH, 2, 3, 3)), NULL);
  for (int i = 0; i < 2; i++)
    x = named(m,
              build_normalize(op(m, "Norm"), (NormalizeAttributes){2, true, 0.01}, x, NULL, NULL));
  output(m, x);
}

Test(ranged, decompositions_follow_the_sizes_and_share_them) {
  Graph *graph = FUSE_RANGED(norms_after_a_conv, .afterwards = to_kernels);
  cr_expect_eq(count_nodes(graph, PRIM_CONV) + count_nodes(graph, PRIM_NORMALIZE), 0);
  cr_expect_eq(count_nodes(graph, PRIM_SIZES), 1);
}

static void self_attention(Model *m, const void *variant) {
  (void)variant;
  Value *x = model_input(m, SHAPE(BATCH, ranged_from(m, "length", 1, 5), WIDTH));
  Value *q = dense(m, x), *k = dense(m, x), *v = dense(m, x);
  output(m,
         named(m, build_attention(op(m, "Attention"), (AttentionAttributes){0.3}, q, k, v, NULL)));
}

Test(ranged, projections_are_joined) {
  cr_expect_eq(count_nodes(FUSE_RANGED(self_attention, .afterwards = join), PRIM_MATMUL), 1);
}

static void rows_of_sequences(Model *m, const void *are_joined) {
  const Shape shape = SHAPE(BATCH, LENGTH, WIDTH);
  Value *x = model_input(m, shape);
  x = dense(m, are_joined ? reshape(m, x, SHAPE(extent_mul(BATCH, LENGTH), WIDTH)) : x);
  output(m, named(m, build_mean(op(m, "ReduceMean"), reshape(m, x, shape), axis_bit(1))));
}

Test(ranged, a_sequence_is_one_sample_and_a_batch_is_not) {
  const Node *product =
      find_node(FUSE_RANGED(rows_of_sequences, .afterwards = samples), PRIM_MATMUL);
  cr_expect_eq(product->as.matmul.within_sample, axis_bit(1));
  product = find_node(FUSE_RANGED(rows_of_sequences, "joined", .afterwards = samples), PRIM_MATMUL);
  cr_expect_eq(product->as.matmul.within_sample, 0);
}
