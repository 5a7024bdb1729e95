// The backward graph's form: what it keeps, what it never builds, and what it refuses.
#include "ir/activation.h"
#include "ir/remark.h"
#include "ir/shorthand.h"
#include "passes/fuse/fuse.h"
#include "passes/gradient/kept.h"
#include "passes/rewrite/rewrite.h"
#include "tests/gradient/differences.h"

#include <string.h>

static int count_backward(Graph *graph, Primitive primitive) {
  const Nodes nodes = graph_nodes(graph);
  int count = 0;
  for (int i = 0; i < nodes.count; i++)
    count += nodes.items[i]->phase == PHASE_BACKWARD && nodes.items[i]->primitive == primitive;
  return count;
}

// The bytes of the forward pass's own tensors that the backward pass reads.
static int64_t kept_bytes(Graph *graph) {
  bool *is_counted = NEW_ARRAY(graph->cx, bool, graph->value_count);
  int64_t bytes = 0;
  FOR_EACH_NODE (node, graph->body) {
    if (node->phase != PHASE_BACKWARD || node_is_yield(node)) continue;
    for (int slot = 0; slot < node->inputs.count; slot++) {
      const Value *root = node_input(node, slot) ? value_root(node_input(node, slot)) : NULL;
      if (!root || !root->producer || root->producer->phase != PHASE_FORWARD ||
          is_counted[root->id])
        continue;
      is_counted[root->id] = true;
      bytes += value_bytes(root);
    }
  }
  return bytes;
}

static Value *square(Builder *b, Value *x) { return mul(b, x, x); }

static Value *total(Builder *b, Value *x) {
  return build_reduce(b, OP_ADD, x, axes_between(0, x->shape.rank));
}

static const Node *gradient_maker(const Trial *t, int wanted) {
  return value_root(region_results(t->b.region).items[1 + wanted])->producer;
}

Test(form, gates_come_back_as_one_concatenation) {
  Trial t = trial_new(1);
  Builder *b = &t.b;
  Value *x = trial_input(&t, SHAPE(trial_size(&t, 2, 4), 12)), *y = NULL;
  for (int64_t gate = 2; gate < 6; gate++)
    y = accumulate(b, y, build_unary(b, OP_TANH, build_narrow(b, x, 1, gate % 4 * 3, 3)));
  trial_gradients(&t, y);
  cr_expect_eq(count_backward(b->graph, PRIM_CONCAT), 1);
  cr_expect(gradient_maker(&t, 0)->primitive == PRIM_CONCAT &&
            gradient_maker(&t, 0)->inputs.count == 4);
  builder_done(b);
}

Test(form, even_and_odd_columns_come_back_as_one_concatenation) {
  Trial t = trial_new(1);
  Builder *b = &t.b;
  Value *x = trial_input(&t, SHAPE(2, 6));
  Value *evens = build_slice(b, x, SHAPE(0, 0), SHAPE(1, 2), SHAPE(2, 3));
  trial_gradients(&t, mul(b, evens, build_slice(b, x, SHAPE(0, 1), SHAPE(1, 2), SHAPE(2, 3))));
  cr_expect(gradient_maker(&t, 0)->primitive == PRIM_CONCAT &&
            gradient_maker(&t, 0)->inputs.count == 2);
  builder_done(b);
}

Test(form, a_weights_gradient_is_one_product_that_lies_as_the_weight_does) {
  for (int transposed = 0; transposed < 2; transposed++) {
    Trial t = trial_new(1);
    Builder *b = &t.b;
    Value *x = trial_frozen(&t, SHAPE(trial_size(&t, 2, 4), 5, 3));
    Value *w = trial_input(&t, transposed ? SHAPE(4, 3) : SHAPE(3, 4));
    trial_gradients(&t,
                    square(b, build_matmul(b, x, transposed ? build_move_axis(b, w, 0, 1) : w)));
    simplify(b->graph, NULL);
    cr_expect_eq(count_backward(b->graph, PRIM_MATMUL), 1);
    cr_expect_eq(region_results(b->region).items[1]->producer->primitive, PRIM_MATMUL);
    builder_done(b);
  }
}

Test(form, frozen_layers_before_the_first_trained_one_keep_nothing) {
  Trial t = trial_new(1);
  Builder *b = &t.b;
  Value *x = trial_frozen(&t, SHAPE(5, 3));
  for (int layer = 0; layer < 3; layer++)
    x = build_unary(b, OP_GELU, build_matmul(b, x, trial_frozen(&t, SHAPE(3, 3))));
  trial_gradients(&t, build_matmul(b, x, trial_input(&t, SHAPE(3, 2))));
  cr_expect_eq(kept_bytes(b->graph), value_bytes(x));
  cr_expect_eq(count_backward(b->graph, PRIM_MATMUL), 1);
  builder_done(b);
}

Test(form, a_tables_gradient_is_rows_even_if_it_is_stacked_transposed_and_tied) {
  Trial t = trial_new(1);
  Builder *b = &t.b;
  Value *tables = trial_input(&t, SHAPE(3, 2, 9)), *ids = trial_indices(&t, SHAPE(5), 0, 9);
  Value *table = build_pick(b, build_transpose(b, tables, SHAPE(1, 2, 0)), 0, 1);
  Value *rows = build_gather(b, table, 0, VALUES(ids));
  Value *tied = trial_input(&t, SHAPE(9, 3));
  rows = add(b, rows, build_gather(b, tied, 0, VALUES(ids)));
  Value *loss = total(b, build_matmul(b, rows, build_move_axis(b, tied, 0, 1)));
  const Gradient *gradients = differentiate(b->graph, &loss, t.wanted);
  cr_expect(!gradients[0].dense && gradients[0].rows.count == 1);
  cr_expect(shape_equal(gradients[0].rows.items[0].rows->shape, SHAPE(3, 5)));
  cr_expect(gradients[1].dense && gradients[1].rows.count == 1);
  builder_done(b);
}

static int64_t largest_product(const Graph *graph) {
  int64_t largest = 0;
  FOR_EACH_NODE (node, graph->body)
    if (node->primitive == PRIM_MATMUL && node->phase == PHASE_FORWARD)
      largest = max_i64(largest, shape_largest_count(node_output(node, 0)->shape));
  return largest;
}

static Value *build_last_token(Trial *t) {
  Builder *b = &t->b;
  const Extent length = trial_size(t, 4, 4); // a mask goes by positions at the largest sizes
  Value *x = trial_input(t, SHAPE(2, length, 3));
  Value *inner = build_unary(b, OP_GELU, build_matmul(b, x, trial_input(t, SHAPE(3, 5))));
  Value *key = build_cast(b, trial_indices(t, SHAPE(2), 0, 1000), TYPE_U32);
  Value *y = build_matmul(b, inner, trial_input(t, SHAPE(5, 3)));
  y = add(b, x, build_dropout(b, y, key, like(b, y, 0.5)));
  y = build_normalize(b, (NormalizeAttributes){2, true, 1e-5}, y, NULL, NULL);
  return build_pick(b, y, 1, extent_sub(length, 1));
}

Test(form, a_last_layer_is_computed_only_for_the_token_that_is_read) {
  Trial t = trial_new(1);
  t.is_planned = true;
  trial_check(&t, VALUES(build_last_token(&t)), "last token");

  t = trial_new(1);
  trial_gradients(&t, build_last_token(&t));
  cr_expect_eq(largest_product(t.b.graph), 2 * 5);
  builder_done(&t.b);
}

Test(form, dropping_the_last_logits_drops_their_features_instead) {
  Trial t = trial_new(1);
  Builder *b = &t.b;
  Value *x = build_unary(b, OP_TANH, trial_input(&t, SHAPE(2, 8, 3)));
  Value *logits = build_matmul(b, x, trial_input(&t, SHAPE(3, 20)));
  trial_gradients(&t, square(b, build_narrow(b, logits, 1, 0, 7)));
  cr_expect_eq(largest_product(b->graph), 2 * 7 * 20);
  cr_expect(x->producer->parent, "the features are trimmed for no gain");
  builder_done(b);
}

// Cross-entropy

typedef enum { BY_ELEMENTS, LOG_APART, BEHIND_VIEWS, BY_PAIRS, SPELLINGS } Spelling;

static Value *build_picked(Trial *t, Spelling spelling, Extent rows, int64_t classes) {
  Builder *b = &t->b;
  Value *x = trial_input(t, SHAPE(rows, classes, 2));
  Value *labels = trial_indices(t, SHAPE(rows, 1, 2), -classes, classes);
  Value *logs = spelling == LOG_APART ? build_unary(b, OP_LOG, build_softmax(b, x, 1, false))
                                      : build_softmax(b, x, 1, true);
  if (spelling == BY_ELEMENTS || spelling == LOG_APART)
    return build_gather(b, logs, 0,
                        VALUES(build_iota(b, 3, 0, rows), labels, build_iota(b, 3, 2, 2)));
  const Extent all = extent_mul(rows, 2);
  logs = build_reshape(b, build_move_axis(b, logs, 1, 2), SHAPE(all, classes));
  const int rank = spelling == BY_PAIRS ? 1 : 2;
  labels = build_reshape(b, labels, shape_range(SHAPE(all, 1), 0, rank));
  return build_gather(b, logs, 0, VALUES(build_iota(b, rank, 0, all), labels));
}

Test(form, cross_entropy_keeps_only_the_logits_and_scatters_nothing) {
  for (Spelling spelling = 0; spelling < SPELLINGS; spelling++) {
    Trial t = trial_new(spelling);
    trial_check(&t, VALUES(build_picked(&t, spelling, trial_size(&t, 3, 4), 5)), "cross-entropy");

    t = trial_new(spelling);
    trial_gradients(&t, build_picked(&t, spelling, trial_size(&t, 1, 20), 200));
    simplify(t.b.graph, NULL);
    cr_expect_eq(count_backward(t.b.graph, PRIM_SCATTER), 0, "spelling %d", spelling);
    cr_expect_lt(kept_bytes(t.b.graph), 20 * 200, "spelling %d", spelling);
    builder_done(&t.b);
  }
}

// As PyTorch's cross_entropy(head(x).transpose(1, 2), labels).
static Value *build_head(Trial *t) {
  Builder *b = &t->b;
  const Extent batch = trial_size(t, 2, 3), length = trial_size(t, 3, 4);
  Value *x = trial_input(t, SHAPE(batch, length, 2));
  x = build_matmul(b, x, trial_input(t, SHAPE(2, 5)));
  x = build_move_axis(b, add(b, x, trial_input(t, SHAPE(5))), 2, 1);
  Value *labels = trial_indices(t, SHAPE(batch, length), 0, 5);
  return build_gather(b, build_softmax(b, x, 1, true), 0,
                      VALUES(build_iota(b, 2, 0, batch), labels, build_iota(b, 2, 1, length)));
}

Test(form, a_head_and_its_loss_work_on_one_axis_of_rows) {
  Trial t = trial_new(1);
  t.is_planned = true;
  trial_check(&t, VALUES(build_head(&t)), "head");

  t = trial_new(1);
  trial_gradients(&t, build_head(&t));
  FOR_EACH_NODE (node, t.b.region)
    if (node->outputs.count && shape_largest_count(node_output(node, 0)->shape) == 3 * 4 * 5)
      cr_expect_eq(node_output(node, 0)->shape.rank, 2);
  builder_done(&t.b);
}

Test(form, gathers_that_are_no_cross_entropy_stay) {
  Trial t = trial_new(1);
  Builder *b = &t.b;
  Value *x = trial_input(&t, SHAPE(3, 3)), *labels = trial_indices(&t, SHAPE(3), 0, 3);
  Value *counting = build_iota(b, 1, 0, 3), *shuffled = build_ints(b, (int64_t[]){1, 0, 2}, 3);
  trial_check(
      &t,
      VALUES(build_gather(b, build_softmax(b, x, 1, true), 0, VALUES(shuffled, labels)),
             build_gather(b, build_softmax(b, x, 0, true), 0, VALUES(counting, labels)),
             build_gather(b, build_softmax(b, x, 1, false), 0, VALUES(counting, labels)),
             build_gather(b, build_softmax(b, x, 1, true), 1, VALUES(labels)),
             build_gather(b, build_softmax(b, x, 1, true), 1, VALUES(build_pick(b, labels, 0, 0)))),
      "gathers");
}

// What is kept

enum { ROWS = 512, WIDTH = 4 };

// Differentiates the sum of `y`, lessens what is kept, and counts that in bytes for each of ROWS by
// WIDTH elements.
static int64_t kept_per_element(Trial *t, Value *y) {
  Graph *graph = t->b.graph;
  const Tensors before = trial_gradients(t, y);
  simplify(graph, NULL);
  redo_maps(graph, NULL);
  keep_masks(graph, NULL);
  fuse_elementwise(graph, NULL);
  graph_verify(graph, "masks");
  const Tensors after = evaluate_graph(graph, t->inputs, NULL);
  for (int i = 0; i < after.count; i++) cr_expect(tensor_equal(after.items[i], before.items[i]));
  return kept_bytes(graph) / ROWS / WIDTH;
}

static Value *build_layer(Trial *t, Value *x) {
  return build_matmul(&t->b, x, trial_input(t, SHAPE(WIDTH, WIDTH)));
}

static Value *build_frozen_layer(Trial *t, Value *x) {
  return build_matmul(&t->b, x, trial_frozen(t, SHAPE(WIDTH, 1)));
}

Test(form, an_activation_of_several_steps_keeps_only_its_input_and_is_one_loop_each_way) {
  const char *const names[] = {"Mish", "Softsign", "Swish"};
  for (int i = 0; i < COUNT_OF(names); i++) {
    Trial t = trial_new(i);
    Value *x = build_layer(&t, trial_frozen(&t, SHAPE(ROWS, WIDTH)));
    x = activation_by_name(names[i])->function.apply(&t.b, x, 1.7, 0);
    cr_expect_eq(kept_per_element(&t, build_frozen_layer(&t, x)), sizeof(double), "%s", names[i]);
    cr_expect_eq(count_backward(t.b.graph, PRIM_MAP), 1, "%s", names[i]);
    builder_done(&t.b);
  }
}

Test(form, a_gated_layer_keeps_its_two_products_and_takes_a_loop_for_each) {
  Trial t = trial_new(1);
  Value *x = trial_frozen(&t, SHAPE(ROWS, WIDTH));
  Value *gate = build_unary(&t.b, OP_SILU, build_layer(&t, x));
  Value *y = build_frozen_layer(&t, mul(&t.b, gate, build_layer(&t, x)));
  cr_expect_eq(kept_per_element(&t, y), 2 * sizeof(double));
  cr_expect_eq(count_backward(t.b.graph, PRIM_MAP), 2);
  builder_done(&t.b);
}

static void expect_kept(Activation activation, bool trains_next, int64_t bytes) {
  Trial t = trial_new(1);
  Value *x = build_layer(&t, trial_frozen(&t, SHAPE(ROWS, WIDTH)));
  x = build_activation(&t.b, activation, x);
  cr_expect_eq(kept_per_element(&t, (trains_next ? build_layer : build_frozen_layer)(&t, x)),
               bytes);
  builder_done(&t.b);
}

Test(form, a_mask_is_kept_only_where_it_lets_the_tensor_die) {
  expect_kept((Activation){OP_RELU}, false, sizeof(bool));
  expect_kept((Activation){OP_CLAMP, 0, 0.5}, false, sizeof(bool));
  expect_kept((Activation){OP_RELU}, true, sizeof(double));
  expect_kept((Activation){OP_TANH}, false, sizeof(double));
}

Test(form, a_skip_connections_gradient_is_copied_out_only_if_it_has_long_to_wait) {
  for (int layers = 1; layers <= 8; layers += 7) {
    Trial t = trial_new(1);
    Builder *b = &t.b;
    Value *skip = build_layer(&t, trial_frozen(&t, SHAPE(ROWS, WIDTH))), *x = skip;
    for (int i = 0; i < layers; i++) x = build_unary(b, OP_TANH, build_layer(&t, x));
    x = build_concat(b, VALUES(skip, x), 0);
    const Tensors before = trial_gradients(&t, square(b, build_layer(&t, x)));
    fuse_elementwise(b->graph, NULL);
    copy_out_parts(b->graph, NULL);
    graph_verify(b->graph, "parts");
    cr_expect_eq(remarks_count(b->graph, REMARK_DONE, "parts"), layers > 1);
    cr_expect(tensor_equal(evaluate_graph(b->graph, t.inputs, NULL).items[1], before.items[1]));
    builder_done(b);
  }
}

// What has no gradient

static void name_next_node(Builder *b, const char *name) {
  Origin *origin = NEW(b->graph->cx, Origin);
  *origin = (Origin){name, "Op"};
  b->origins = (Origins){0};
  PUSH(b->graph->cx, &b->origins, origin);
}

typedef struct {
  Trial *trial;
  Value *loss;
  const Gradient *gradients;
} Attempt;

static void attempt(Context *cx, void *argument) {
  (void)cx;
  Attempt *a = argument;
  a->gradients = differentiate(a->trial->b.graph, &a->loss, a->trial->wanted);
}

static void expect_refusal(Trial *t, Value *output, const char *cause) {
  Context *cx = t->b.graph->cx;
  name_next_node(&t->b, "loss");
  output = mul(&t->b, build_cast(&t->b, output, TYPE_F64), trial_input(t, SCALAR_SHAPE));
  cr_expect_eq(context_try(cx, attempt, &(Attempt){t, total(&t->b, output)}), STATUS_BAD_INPUT);
  cr_expect(strstr(cx->message, "node 'culprit'") && strstr(cx->message, cause), "%s", cx->message);
  builder_done(&t->b);
}

Test(form, what_has_no_gradient_is_refused_by_name) {
  Trial t = trial_new(1);
  Value *x = square(&t.b, trial_input(&t, SHAPE(4)));
  name_next_node(&t.b, "culprit");
  expect_refusal(&t, build_sort(&t.b, x, 0, 1, true), "depends on 'x0' only through it");

  t = trial_new(1);
  x = build_cast(&t.b, trial_input(&t, SHAPE(4)), TYPE_F16);
  name_next_node(&t.b, "culprit");
  expect_refusal(&t, build_cast(&t.b, x, TYPE_F64), "float16");

  t = trial_new(1);
  x = trial_input(&t, SCALAR_SHAPE);
  name_next_node(&t.b, "culprit");
  Builder body = builder_nested(&t.b);
  region_add_parameter(body.graph, body.region, TYPE_BOOL, SCALAR_SHAPE);
  Value *next = square(&body, region_add_parameter(body.graph, body.region, x->type, x->shape));
  build_yield(&body, VALUES(less(&body, like(&body, x, 0.1), next), next));
  const LoopAttributes how = {INT64_MAX, 2, true};
  const Values inputs = VALUES(build_number(&t.b, TYPE_BOOL, 1), x);
  expect_refusal(&t, build_loop(&t.b, how, inputs, body.region).items[1], "limit on its trips");
}

Test(form, a_value_without_a_gradient_is_explained) {
  Trial t = trial_new(1);
  Builder *b = &t.b;
  trial_input(&t, SHAPE(3));
  Value *rounded = trial_input(&t, SHAPE(3)), *threshold = trial_input(&t, SCALAR_SHAPE);
  Value *x = trial_input(&t, SHAPE(3));
  name_next_node(b, "rounding");
  rounded = build_unary(b, OP_ROUND, rounded);
  name_next_node(b, "test");
  Value *is_above = less(b, threshold, x);
  name_next_node(b, "loss");
  Attempt a = {&t, total(b, choose(b, is_above, x, rounded))};
  attempt(b->graph->cx, &a);
  double zero;
  cr_expect(gradient_is_zero(&a.gradients[0]) && gradient_is_zero(&a.gradients[2]));
  cr_expect(value_is_number(a.gradients[1].dense, &zero) && zero == 0);
  const char *const causes[] = {"x0 gets no gradient: the loss does not depend on it",
                                "only through rounding", "only through test"};
  cr_assert_eq(b->graph->remarks.count, COUNT_OF(causes));
  for (int i = 0; i < COUNT_OF(causes); i++)
    cr_expect(strstr(b->graph->remarks.items[i]->text, causes[i]), "%s",
              b->graph->remarks.items[i]->text);
  builder_done(b);
}
