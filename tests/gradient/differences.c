#include "tests/gradient/differences.h"

#include "codegen/codegen.h"
#include "passes/pipeline.h"
#include "tests/plan/simulate.h"

#include <math.h>

Trial trial_new(uint64_t seed) { return (Trial){builder_new(), {seed}, .tolerance = 1e-6}; }

static double random_between(Trial *t, double low, double high) {
  enum { STEPS = 1 << 30 };
  return low + (high - low) * (double)random_below(&t->random, STEPS) / STEPS;
}

Extent trial_size(Trial *t, int64_t now, int64_t largest) {
  Context *cx = t->b.graph->cx;
  PUSH(cx, &t->sizes, now);
  return add_dimension(&t->b, pool_format(cx, "n%d", t->sizes.count), 1, largest);
}

static Value *add_parameter(Trial *t, DType type, Shape shape, double low, double high) {
  Graph *graph = t->b.graph;
  Value *input = region_add_parameter(graph, graph->body, type, shape);
  input->name = pool_format(graph->cx, "x%d", t->inputs.count);
  const Tensor *tensor = tensor_new(graph->cx, type, shape_at(shape, (RunSizes){t->sizes.items}));
  for (int64_t i = 0; i < tensor_count(tensor); i++) {
    const double number = random_between(t, low, high);
    tensor_set(tensor, i, scalar_of(type, dtype_is_float(type) ? number : floor(number)));
  }
  PUSH(graph->cx, &t->inputs, tensor);
  return input;
}

Value *trial_input_between(Trial *t, Shape shape, double low, double high) {
  Value *input = add_parameter(t, TYPE_F64, shape, low, high);
  PUSH(t->b.graph->cx, &t->wanted, input);
  return input;
}

Value *trial_input(Trial *t, Shape shape) { return trial_input_between(t, shape, -1, 1); }
Value *trial_frozen(Trial *t, Shape shape) { return add_parameter(t, TYPE_F64, shape, -1, 1); }

Value *trial_indices(Trial *t, Shape shape, int64_t low, int64_t limit) {
  return add_parameter(t, TYPE_I64, shape, (double)low, (double)limit);
}

Value *trial_given(Trial *t, Shape shape, const double *row_major) {
  Value *input = trial_input(t, shape);
  const Tensor *tensor = t->inputs.items[input->slot];
  for (int64_t i = 0; i < tensor_count(tensor); i++) ((double *)tensor->data)[i] = row_major[i];
  return input;
}

static Value *build_total(Builder *b, Value *x) {
  return build_reshape(b, build_reduce(b, OP_ADD, x, axes_between(0, x->shape.rank)), SCALAR_SHAPE);
}

static Value *build_weighted_total(Trial *t, Value *x) {
  Builder *b = &t->b;
  const Tensor *weights = tensor_new(b->graph->cx, TYPE_F64, shape_largest(x->shape));
  for (int64_t i = 0; i < tensor_count(weights); i++)
    ((double *)weights->data)[i] = random_between(t, -1, 1);
  Value *prefix = build_slice(b, build_constant(b, weights), shape_filled(x->shape.rank, 0),
                              shape_filled(x->shape.rank, 1), x->shape);
  return build_total(b, build_binary(b, OP_MUL, build_cast(b, x, TYPE_F64), prefix));
}

// Of a finished graph whose one result is the loss.
static Tensors evaluate_gradients(Trial *t) {
  Graph *graph = t->b.graph;
  trim_unread(graph, TRIM_ALL);
  Node *yield = graph->body->last;
  Value *loss = node_input(yield, 0);
  const Gradient *gradients = differentiate(graph, &loss, t->wanted);
  node_remove(yield);
  Values results = {0};
  PUSH(graph->cx, &results, loss);
  t->b.phase = PHASE_BACKWARD;
  for (int i = 0; i < t->wanted.count; i++)
    PUSH(graph->cx, &results, build_dense_gradient(&t->b, t->wanted.items[i], &gradients[i]));
  build_yield(&t->b, results);
  graph_remove_dead(graph);
  graph_verify(graph, "gradient");
  return evaluate_graph(graph, t->inputs, NULL);
}

Tensors trial_gradients(Trial *t, Value *output) {
  build_yield(&t->b, VALUES(build_total(&t->b, output)));
  return evaluate_gradients(t);
}

static double loss_of(Graph *forward, Tensors inputs) {
  const PoolMark mark = pool_mark(forward->cx);
  const double loss = tensor_get_float(evaluate_graph(forward, inputs, NULL).items[0], 0);
  pool_rewind(forward->cx, mark);
  return loss;
}

static double central_difference(Graph *forward, Tensors inputs, double *element) {
  const double step = 1e-6, original = *element;
  *element = original + step;
  const double above = loss_of(forward, inputs);
  *element = original - step;
  const double below = loss_of(forward, inputs);
  *element = original;
  return (above - below) / (2 * step);
}

static void compare(const Trial *t, Graph *forward, const Value *input, const Tensor *gradient,
                    const char *what) {
  const Tensor *x = t->inputs.items[input->slot];
  cr_assert(shape_equal(gradient->layout.shape, x->layout.shape), "%s: the shape by %s", what,
            input->name);
  double scale = 1;
  for (int64_t i = 0; i < tensor_count(x); i++)
    scale = fmax(scale, fabs(tensor_get_float(gradient, i)));
  for (int64_t i = 0; i < tensor_count(x); i++) {
    const double expected = central_difference(forward, t->inputs, (double *)x->data + i);
    const double found = tensor_get_float(gradient, i);
    if (isfinite(found) && fabs(found - expected) <= t->tolerance * scale) continue;
    cr_expect_fail("%s: the gradient by %s[%lld] is %.10g, and differences give %.10g", what,
                   input->name, (long long)i, found, expected);
    return;
  }
}

static void compare_plan(const Trial *t, Tensors expected) {
  Graph *graph = t->b.graph;
  for (int i = 0; i < expected.count; i++)
    PUSH(graph->cx, &graph->outputs, (GraphOutput){"y", i, -1});
  const Target *target = target_create(graph->cx, &(TargetOptions){.threads = 1});
  const Plan *plan = pipeline_run(graph, target, &(PipelineOptions){0});
  expect_close(simulate_plan(plan, t->inputs), expected, t->random.state);
}

typedef struct {
  Trial *trial;
  Values outputs;
  const char *what;
} Check;

static void check(Context *cx, void *argument) {
  (void)cx;
  const Check *c = argument;
  Trial *t = c->trial;
  Value *loss = build_weighted_total(t, c->outputs.items[0]);
  for (int i = 1; i < c->outputs.count; i++)
    loss = build_binary(&t->b, OP_ADD, loss, build_weighted_total(t, c->outputs.items[i]));
  build_yield(&t->b, VALUES(loss));
  Graph *forward = graph_clone(t->b.graph);
  const Tensors results = evaluate_gradients(t);
  const double before = loss_of(forward, t->inputs), after = tensor_get_float(results.items[0], 0);
  if (!(fabs(after - before) <= 1e-3 * t->tolerance * fmax(1, fabs(before))))
    cr_expect_fail("%s: differentiating changes the loss from %.12g to %.12g", c->what, before,
                   after);
  for (int i = 0; i < t->wanted.count; i++)
    compare(t, forward, t->wanted.items[i], results.items[1 + i], c->what);
  if (t->is_planned) compare_plan(t, results);
}

void trial_check(Trial *t, Values outputs, const char *what) {
  Context *cx = t->b.graph->cx;
  const Status status = context_try(cx, check, &(Check){t, outputs, what});
  cr_expect_eq(status, STATUS_OK, "%s: %s", what, cx->message);
  builder_done(&t->b);
}
