// What convolutions and matmuls take in: batch norms, epilogues and prologues.
#include "tests/fuse/model.h"

#define BATCH ranged(m, "batch", 2)
// Every axis but the first could pass for the channels.
#define IMAGE SHAPE(BATCH, 4, ranged_from(m, "height", 1, 4), 4)
#define FILTER SHAPE(4, 4, 3, 3)
#define VARIANT(number) (&(int){number})

static Value *image_conv(Model *m) {
  Value *x = model_input(m, IMAGE);
  return conv(m, x, weight(m, FILTER), NULL);
}

static Value *dense(Model *m, Shape shape) {
  Value *x = model_input(m, shape);
  return matmul(m, x, transpose(m, weight(m, SHAPE(4, 4)), SHAPE(1, 0)));
}

// Batch norms

static Value *transposed_conv(Model *m, int64_t groups) {
  ConvAttributes how = {{2, {2, 2}, {2, 2}, {1, 1}}, groups, true};
  Value *x = model_input(m, IMAGE), *weights = weight(m, SHAPE(4, 3, 2, 2));
  return named(m,
               build_conv(op(m, "ConvTranspose"), how, x, weights, weight(m, SHAPE(3 * groups))));
}

static Value *foldable_product(Model *m, int form) {
  Value *y;
  switch (form) {
  case 0: return image_conv(m);
  case 1:
    y = model_input(m, IMAGE);
    return conv(m, y, weight(m, SHAPE(4, 1, 3, 3)),
                build_filled(&m->builder, m->type, SHAPE(4), 2));
  case 2: return transposed_conv(m, 1);
  case 3: return transposed_conv(m, 2);
  case 4: y = times(m, dense(m, SHAPE(4, 4)), 0.5); return add(m, y, weight(m, SHAPE(4)));
  case 5: return transpose(m, dense(m, SHAPE(BATCH, 4, 4)), SHAPE(0, 2, 1));
  default: return reshape(m, dense(m, SHAPE(BATCH, 4, 4)), SHAPE(extent_mul(BATCH, 4), 4));
  }
}

static void foldable(Model *m, const void *form) {
  output(m, batch_norm(m, foldable_product(m, *(const int *)form)));
}

Test(batchnorm, folds_into_every_product) {
  for (int form = 0; form < 7; form++) {
    Graph *graph = FUSE(foldable, &form);
    cr_expect_eq(fusions(graph, "batchnorm"), 1, "form %d", form);
    cr_expect_eq(count_steps(graph), 1, "form %d", form);
  }
}

static void mul_and_add(Model *m, const void *shape) {
  Value *y = transpose(m, image_conv(m), SHAPE(0, 2, 3, 1));
  y = mul(m, y, weight(m, *(const Shape *)shape));
  output(m, add(m, y, weight(m, *(const Shape *)shape)));
}

Test(batchnorm, as_mul_and_add) {
  Graph *graph = FUSE(mul_and_add, &SHAPE(4));
  cr_expect_eq(count_steps(graph), 1);
  EXPECT_REMARK(graph, "batchnorm: folded Mul");
  cr_expect_eq(fusions(graph, "batchnorm"), 0); // it counts BatchNormalization nodes
  cr_expect_eq(count_steps(FUSE(mul_and_add, &SHAPE(4, 1))), 2);
}

static void shared_weights(Model *m, const void *same_norm) {
  Value *x = model_input(m, IMAGE), *weights = weight(m, FILTER);
  uint64_t numbers = m->numbers;
  output(m, batch_norm(m, conv(m, x, weights, NULL)));
  if (same_norm) m->numbers = numbers;
  output(m, batch_norm(m, conv(m, unary(m, OP_NEG, x), weights, NULL)));
  output(m, conv(m, unary(m, OP_ABS, x), weights, NULL));
}

Test(batchnorm, with_shared_weights) {
  cr_expect_eq(fusions(FUSE(shared_weights, NULL), "batchnorm"), 2);
  Graph *graph = FUSE(shared_weights, "the same");
  cr_expect_eq(node_input(find_node(graph, PRIM_CONV), CONV_WEIGHTS)->use_count, 2);
}

static Value *unfoldable_product(Model *m, int form) {
  Value *y = image_conv(m);
  y->name = "raw_features";
  switch (form) {
  case 0: output(m, y); return y;
  case 1:
    m->next_name = "probe";
    output(m, unary(m, OP_SIN, y));
    return y;
  case 2: return unary(m, OP_SIN, y);
  case 3: return dense(m, SHAPE(BATCH, 4, 4));
  case 4: y = model_input(m, IMAGE); return conv(m, y, model_input(m, FILTER), NULL);
  default:
    m->type = TYPE_F16;
    y = times(m, model_input(m, SHAPE(2, 4)), 1e-4);
    return times(m, matmul(m, y, build_filled(&m->builder, m->type, SHAPE(4, 4), 1000)), 1000);
  }
}

static void unfoldable(Model *m, const void *form) {
  Value *y = unfoldable_product(m, *(const int *)form);
  m->next_name = "late_norm";
  output(m, batch_norm(m, y));
}

Test(batchnorm, near_misses) {
  const char *reasons[] = {"batchnorm: not folded at late_norm: raw_features is a graph output",
                           "raw_features is also used by probe",
                           "expected Conv, ConvTranspose, Gemm or MatMul, found Sin",
                           "does not follow the output channels",
                           "are not floating-point constants",
                           "the folded weights would not be finite"};
  for (int form = 0; form < COUNT_OF(reasons); form++) {
    Graph *graph = FUSE(unfoldable, &form, .tolerance = form == 5 ? 1e-2 : 0);
    cr_expect_eq(fusions(graph, "batchnorm"), 0);
    EXPECT_REMARK(graph, reasons[form]);
  }
}

Test(batchnorm, can_be_disabled) {
  cr_expect_eq(count_nodes(FUSE(foldable, VARIANT(0), "batchnorm"), PRIM_BATCH_NORM), 1);
}

// Prologues

static void norm_before_conv(Model *m, const void *leaks) {
  Value *y = unary(m, OP_RELU, batch_norm(m, model_input(m, IMAGE)));
  if (leaks) output(m, y);
  output(m, unary(m, OP_RELU, batch_norm(m, conv(m, y, weight(m, FILTER), NULL))));
}

Test(prologue, takes_a_batch_norm_and_keeps_the_padding_zero) {
  Graph *graph = FUSE(norm_before_conv, NULL);
  cr_expect_eq(count_steps(graph), 1);
  cr_expect_eq(fusions(graph, "prologue"), 1);
  cr_expect_eq(fusions(graph, "batchnorm"), 1);
}

Test(prologue, or_else_the_norm_is_one_map) {
  cr_expect_eq(count_steps(FUSE(norm_before_conv, "leaks")), 2);
  Graph *graph = FUSE(norm_before_conv, .bare_kernels = true);
  cr_expect_eq(count_steps(graph), 3);
  EXPECT_REMARK(graph, "its kernel cannot do that");
}

// Epilogues

static void activated(Model *m, const void *activation) {
  Value *y = image_conv(m);
  y = add(m, y, weight(m, SHAPE(4, 1, 1)));
  y = add(m, y, model_input(m, IMAGE));
  output(m, named(m, build_activation(op(m, "Activation"), *(const Activation *)activation, y)));
}

Test(epilogue, bias_residual_and_every_activation) {
  const Activation activations[] = {
      {OP_RELU},       {OP_CLAMP, -0.5, 1}, {OP_LEAKY_RELU, 0.1},
      {OP_SIGMOID},    {OP_TANH},           {OP_SILU},
      {OP_GELU},       {OP_GELU_TANH},      {OP_HARD_SIGMOID, 0.2, 0.5},
      {OP_HARD_SWISH}, {OP_MAX, 0},         {OP_MAX, 0.5},
      {OP_MIN, 0.5}};
  for (int i = 0; i < COUNT_OF(activations); i++)
    cr_expect_eq(count_steps(FUSE(activated, &activations[i])), 1, "activation %d", i);
}

Test(epilogue, only_what_the_kernel_can_do) {
  cr_expect_eq(count_steps(FUSE(activated, &(Activation){OP_SIN})), 2);
  Graph *graph = FUSE(activated, &(Activation){OP_RELU}, .bare_kernels = true);
  const Node *node = find_node(graph, PRIM_CONV);
  cr_expect(node_input(node, CONV_BIAS) && !node_input(node, CONV_RESIDUAL));
  EXPECT_REMARK(graph, "its kernel cannot do that");
}

static void across_views(Model *m, const void *bias_shape) {
  Value *y = transpose(m, reshape(m, dense(m, SHAPE(16, 4)), SHAPE(4, 4, 4)), SHAPE(2, 0, 1));
  y = add(m, y, model_input(m, *(const Shape *)bias_shape));
  y = add(m, transpose(m, y, SHAPE(1, 0, 2)), model_input(m, SHAPE(4, 4, 4)));
  output(m, unary(m, OP_GELU, reshape(m, y, SHAPE(8, 8))));
}

Test(epilogue, across_reshapes_and_transposes) {
  cr_expect_eq(count_steps(FUSE(across_views, &SHAPE(4, 1, 1))), 1);
  Graph *graph = FUSE(across_views, &SHAPE(4));
  EXPECT_REMARK(graph, "neither a bias nor a tensor of the result's shape");
  EXPECT_REMARK(FUSE(across_views, &SHAPE(4, 4, 4)), "there is a residual already");
}

static void sum_after_activation(Model *m, const void *variant) {
  (void)variant;
  Value *y = unary(m, OP_RELU, image_conv(m));
  output(m, add(m, y, model_input(m, IMAGE)));
}

Test(epilogue, nothing_follows_the_activation) {
  cr_expect_eq(count_steps(FUSE(sum_after_activation, NULL)), 2);
}

static void two_branches(Model *m, const void *variant) {
  (void)variant;
  Value *early = image_conv(m);
  output(m, unary(m, OP_RELU, add(m, early, image_conv(m))));
}

Test(epilogue, the_later_of_two_products_takes_their_sum) {
  Graph *graph = FUSE(two_branches, NULL);
  cr_expect_eq(count_steps(graph), 2);
  cr_expect_null(node_input(find_node(graph, PRIM_CONV), CONV_RESIDUAL));
}

// The body's activation follows a product from outside, which must stay there.
static void in_a_loop(Model *m, const void *variant) {
  (void)variant;
  Value *outside = image_conv(m), *start = model_input(m, IMAGE);
  Builder outer = m->builder;
  m->builder = builder_nested(&outer);
  Value *y = batch_norm(m, conv(m, model_input(m, IMAGE), weight(m, SHAPE(4, 4, 1, 1)), NULL));
  y = add(m, y, unary(m, OP_RELU, outside));
  build_yield(&m->builder, VALUES(mul(m, y, unary(m, OP_SIGMOID, y))));
  Region *body = m->builder.region;
  m->builder = outer;
  output(m, build_loop(op(m, "Loop"), (LoopAttributes){3, 1}, VALUES(start), body).items[0]);
}

Test(epilogue, rules_work_inside_regions_and_not_across_them) {
  Graph *graph = FUSE(in_a_loop, NULL);
  cr_expect_eq(fusions(graph, "batchnorm") + fusions(graph, "silu"), 2);
  cr_expect_eq(find_node(graph, PRIM_CONV)->as.conv.activation.op, OP_NONE);
  cr_expect_eq(count_steps(graph), 4);
}
