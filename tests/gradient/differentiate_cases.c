// Differentiates ONNX's backend tests by each float input, and holds the slope along a random
// direction against differences. Prints the cases that are wrong or refused, and fails on a wrong
// one or an internal error.
//
// The cases are in float32, so this is coarse. It finds operators that are spelled in a way that
// loses their gradient, which no test of a primitive can.
#include "frontend/import.h"
#include "ir/shorthand.h"
#include "passes/fuse/fuse.h"
#include "passes/gradient/gradient.h"
#include "passes/rewrite/rewrite.h"
#include "tests/ir/support.h"

#include <glob.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_ELEMENTS = 4096 };

typedef enum { RIGHT, UNCLEAR, REFUSED, WRONG, VERDICTS } Verdict;

typedef struct {
  const char *folder;
  Random random;
  Graph *forward; // its one result is the loss
  Tensors inputs;
  int by;
  Verdict verdict;
} Case;

static double random_sign(Case *c) { return random_below(&c->random, 2) ? 1 : -1; }
static double random_unit(Case *c) { return (double)random_below(&c->random, 2001) / 1000 - 1; }

static bool is_differentiable(DType type) { return type == TYPE_F32 || type == TYPE_F64; }

static const Tensor *filled_by(Context *cx, Case *c, Shape shape, double (*draw)(Case *)) {
  const Tensor *tensor = tensor_new(cx, TYPE_F64, shape_largest(shape));
  for (int64_t i = 0; i < tensor_count(tensor); i++) ((double *)tensor->data)[i] = draw(c);
  return tensor;
}

static const Tensor *moved(Context *cx, const Tensor *x, const Tensor *direction, double step) {
  const Tensor *result = tensor_new(cx, x->type, x->layout.shape);
  for (int64_t i = 0; i < tensor_count(x); i++)
    tensor_set(result, i,
               (Scalar){.f = tensor_get_float(x, i) + step * tensor_get_float(direction, i)});
  return result;
}

static void replace_results(Builder *b, Values results) {
  node_remove(b->region->last);
  b->before = NULL;
  build_yield(b, results);
  graph_remove_dead(b->graph);
}

// Inputs are jittered, since the cases are full of ties and round numbers.
static void prepare(Context *cx, void *argument) {
  Case *c = argument;
  const char *data = pool_format(cx, "%s/test_data_set_0", c->folder);
  Graph *graph = import_file(cx, pool_format(cx, "%s/model.onnx", c->folder),
                             &(ImportOptions){.sample_folder = data});
  for (int i = 0; i < graph->body->parameters.count; i++) {
    const Tensor *x = import_tensor_file(cx, pool_format(cx, "%s/input_%d.pb", data, i));
    if (tensor_count(x) > MOST_ELEMENTS) fail(cx, "the case is too large to be quick");
    if (is_differentiable(x->type) && graph->body->parameters.items[i]->use_count)
      x = moved(cx, x, filled_by(cx, c, x->layout.shape, random_unit), 0.05);
    PUSH(cx, &c->inputs, x);
  }
  Builder b = builder_at(graph, graph->body->last, NULL);
  Value *loss = build_number(&b, TYPE_F64, 0);
  for (int i = 0; i < graph->outputs.count; i++) {
    Value *y = node_input(graph->body->last, graph->outputs.items[i].result);
    if (!is_differentiable(y->type) || shape_varies(y->shape)) continue;
    y = mul(&b, build_cast(&b, y, TYPE_F64),
            build_constant(&b, filled_by(cx, c, y->shape, random_unit)));
    y = build_reduce(&b, OP_ADD, y, axes_between(0, y->shape.rank));
    loss = add(&b, loss, build_reshape(&b, y, SCALAR_SHAPE));
  }
  replace_results(&b, VALUES(loss));
  graph->outputs.count = 0;
  simplify(graph, NULL);
  fuse_recognise(graph, NULL);
  evaluate_graph(graph, c->inputs, NULL);
  c->forward = graph;
}

static double loss_at(Case *c, const Tensor *direction, double step) {
  const Tensor *x = c->inputs.items[c->by];
  c->inputs.items[c->by] = moved(c->forward->cx, x, direction, step);
  const double loss = tensor_get_float(evaluate_graph(c->forward, c->inputs, NULL).items[0], 0);
  c->inputs.items[c->by] = x;
  return loss;
}

static const Tensor *evaluate_gradient(const Case *c) {
  Graph *graph = graph_clone(c->forward);
  Value *loss = node_input(graph->body->last, 0), *by = graph->body->parameters.items[c->by];
  const Gradient *gradient = differentiate(graph, &loss, VALUES(by));
  Builder b = builder_at(graph, graph->body->last, NULL);
  replace_results(&b, VALUES(build_dense_gradient(&b, by, gradient)));
  graph_verify(graph, "gradient");
  return evaluate_graph(graph, c->inputs, NULL).items[0];
}

// A kink, a jump or rounding within the step shows as slopes that depend on the step.
static void judge(Context *cx, void *argument) {
  Case *c = argument;
  c->verdict = REFUSED;
  const Tensor *gradient = evaluate_gradient(c);
  c->verdict = UNCLEAR;
  const Tensor *direction = filled_by(cx, c, gradient->layout.shape, random_sign);
  double found = 0, size = 0;
  for (int64_t i = 0; i < tensor_count(gradient); i++) {
    found += tensor_get_float(gradient, i) * tensor_get_float(direction, i);
    size = hypot(size, tensor_get_float(gradient, i));
  }
  const double step = 1e-3, here = loss_at(c, direction, 0);
  const double above = (loss_at(c, direction, step) - here) / step;
  const double below = (here - loss_at(c, direction, -step)) / step;
  const double near = (loss_at(c, direction, step / 3) - here) / (step / 3);
  const double slack =
      0.02 * fmax(fabs(above), isfinite(size) ? size : 0) + 1e-3 * (1 + fabs(here));
  if (!(fabs(above - below) < slack / 2 && fabs(above - near) < slack / 2)) return;
  c->verdict = fabs(found - (above + below) / 2) <= slack ? RIGHT : WRONG;
  if (c->verdict == WRONG) fail(cx, "the slope is %g, and differences give %g", found, above);
}

static void judge_folder(const char *folder, int *totals) {
  Context *cx = context_create();
  if (!cx) abort();
  Case c = {folder};
  if (context_try(cx, prepare, &c) != STATUS_OK) c.inputs.count = 0;
  for (c.by = 0; c.by < c.inputs.count; c.by++) {
    if (!is_differentiable(c.inputs.items[c.by]->type)) continue;
    cx->file = cx->place = NULL;
    const Status status = context_try(cx, judge, &c);
    if (c.verdict == REFUSED && !strstr(cx->message, "gradient")) c.verdict = WRONG;
    if (status != STATUS_OK && strstr(cx->message, "internal error")) c.verdict = WRONG;
    if (c.verdict >= REFUSED)
      printf("%s, by input %d: %s: %s\n", strrchr(folder, '/') + 1, c.by,
             c.verdict == WRONG ? "WRONG" : "refused", cx->message);
    totals[c.verdict]++;
  }
  fflush(stdout);
  context_destroy(cx);
}

int main(int count, char **words) {
  enum { SKIPPED = 77 };
  const char *data = getenv("ONNX_TEST_DATA");
  char pattern[4096];
  snprintf(pattern, sizeof pattern, "%s/node/%s", data ? data : "", count > 1 ? words[1] : "*");
  glob_t folders;
  if (!data || glob(pattern, 0, NULL, &folders) != 0) {
    puts("no cases: run ./dev test, or set $ONNX_TEST_DATA");
    return SKIPPED;
  }
  int totals[VERDICTS] = {0};
  for (size_t i = 0; i < folders.gl_pathc; i++) judge_folder(folders.gl_pathv[i], totals);
  globfree(&folders);
  printf("%d right, %d too rough to tell, %d refused, %d wrong\n", totals[RIGHT], totals[UNCLEAR],
         totals[REFUSED], totals[WRONG]);
  return totals[WRONG] > 0 || totals[RIGHT] == 0;
}
