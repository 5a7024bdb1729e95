// The losses of --train, each the mean that PyTorch's function of the same name gives.
#include "passes/train/train.h"

#include "ir/shorthand.h"

#include <string.h>

enum { IGNORED_LABEL = -100 };

static Value *add_labels(Graph *graph, DType type, Shape shape) {
  const Values inputs = graph->body->parameters;
  for (int i = 0; i < inputs.count; i++)
    if (strcmp(value_name(inputs.items[i]), "labels") == 0)
      fail(graph->cx, "the model has a tensor called 'labels' already; if it computes its own "
                      "loss, give that output's name to --train");
  if (extent_mentions(shape_count(shape), SYMBOL_MEASURED))
    fail(graph->cx, "the labels would have the shape %s, which depends on the data",
         shape_text(graph->cx, shape));
  Value *labels = region_add_parameter(graph, graph->body, type, shape);
  labels->name = "labels";
  return labels;
}

static Value *sum_of_all(Builder *b, Value *x) {
  return build_reshape(b, build_reduce(b, OP_ADD, x, axes_between(0, x->shape.rank)), SCALAR_SHAPE);
}

static Value *mean_of_all(Builder *b, Value *x) {
  Value *sum = sum_of_all(b, x);
  return divide(b, sum, build_extent(b, x->type, shape_count(x->shape)));
}

// The scores behind a final softmax over the classes, which the loss would otherwise apply again.
// Before opset 13, and for classes that lie last, it comes with views around it.
static Value *scores_behind(Builder *b, Value *prediction, const char *name) {
  const Node *last = prediction->producer;
  const bool is_moved = last && last->primitive == PRIM_TRANSPOSE;
  const Node *softmax = is_moved ? node_input(last, 0)->producer : last;
  if (!softmax || softmax->primitive != PRIM_SOFTMAX ||
      softmax->as.along.axis != (is_moved ? permutation_axis(&last->as.permutation, 1) : 1))
    return prediction;
  if (!softmax->as.along.logarithm)
    note(b->graph->cx, "'%s' is a softmax already, so the cross-entropy is taken of its input",
         name);
  Value *scores = node_input(softmax, 0);
  return is_moved ? build_transpose(b, scores, last->as.permutation) : scores;
}

// The gradient pass knows this form, and never makes the log-probabilities. A negative label is
// put past the end, where it fails the run instead of counting from there.
static Value *log_likelihoods(Builder *b, Value *scores, Value *labels) {
  const Shape shape = scores->shape;
  Value *is_negative = less(b, labels, integer(b, 0));
  labels = choose(b, is_negative, size_value(b, shape.dims[1]), labels);
  Values indices = {0};
  for (int axis = 0; axis < shape.rank; axis++)
    PUSH(b->graph->cx, &indices,
         axis == 1 ? labels : build_iota(b, shape.rank - 1, axis - (axis > 0), shape.dims[axis]));
  return build_gather(b, build_softmax(b, widened(b, scores), 1, true), 0, indices);
}

static Value *cross_entropy(Builder *b, Value *prediction, const char *name) {
  Context *cx = b->graph->cx;
  if (prediction->shape.rank == 0)
    fail(cx, "cross-entropy needs an axis of classes, and '%s' is a scalar", name);
  const bool is_batch = prediction->shape.rank > 1;
  Value *scores = is_batch ? scores_behind(b, prediction, name) : build_unsqueeze(b, prediction, 0);
  const Shape shape = scores->shape;
  if (extent_largest(shape.dims[1]) < 2)
    fail(cx, "cross-entropy finds the classes on axis 1, and '%s' is %s; bce takes one probability",
         name, shape_text(cx, prediction->shape));
  const Shape samples = shape_join(cx, SHAPE(shape.dims[0]), shape_range(shape, 2, shape.rank));
  Value *labels = add_labels(b->graph, TYPE_I64, is_batch ? samples : SCALAR_SHAPE);
  labels = build_reshape(b, labels, samples);
  Value *counts = build_unary(b, OP_NOT, equal(b, labels, integer(b, IGNORED_LABEL)));
  Value *losses =
      build_unary(b, OP_NEG, log_likelihoods(b, scores, zero_unless(b, counts, labels)));
  Value *total = sum_of_all(b, zero_unless(b, counts, losses));
  return divide(b, total,
                build_cast(b, sum_of_all(b, build_cast(b, counts, TYPE_I64)), total->type));
}

static Value *squared_error(Builder *b, Value *prediction) {
  Value *labels = widened(b, add_labels(b->graph, prediction->type, prediction->shape));
  Value *error = sub(b, widened(b, prediction), labels);
  return mean_of_all(b, mul(b, error, error));
}

// Not through a final sigmoid's input: where that saturates, PyTorch's clamps give other numbers.
static Value *binary_cross_entropy(Builder *b, Value *prediction) {
  Value *labels = widened(b, add_labels(b->graph, prediction->type, prediction->shape));
  Value *p = widened(b, prediction), *is_probability = within(b, p, 0, 1);
  build_check(b, build_binary(b, OP_BIT_OR, is_probability, build_unary(b, OP_IS_NAN, p)),
              "bce takes probabilities, and a prediction is outside 0 to 1");
  build_check(b, within(b, labels, 0, 1), "a label is out of range, which is 0 to 1");
  return mean_of_all(
      b, build_node(b, PRIM_BINARY_ENTROPY, &(Attributes){0}, VALUES(p, labels)).items[0]);
}

static Value *build_loss(Builder *b, Loss loss, Value *prediction, const char *name) {
  Context *cx = b->graph->cx;
  if (!dtype_is_float(prediction->type))
    fail(cx, "'%s' is %s, and a loss needs a float type", name, dtype_name(prediction->type));
  if (loss == LOSS_CROSS_ENTROPY) return cross_entropy(b, prediction, name);
  if (loss == LOSS_MSE) return squared_error(b, prediction);
  if (loss == LOSS_BCE) return binary_cross_entropy(b, prediction);
  if (shape_count(prediction->shape) != 1)
    fail(cx, "'%s' is %s, and a loss is one number; cross-entropy, mse and bce make one of it",
         name, shape_text(cx, prediction->shape));
  return prediction;
}

void add_loss(Graph *graph, Loss loss) {
  static const char *const kinds[] = {
      [LOSS_CROSS_ENTROPY] = "CrossEntropyLoss", [LOSS_MSE] = "MSELoss", [LOSS_BCE] = "BCELoss"};
  Context *cx = graph->cx;
  GraphOutput *output = &graph->outputs.items[0];
  const char *name = quote_for_terminal(cx, output->name);
  cx->place = NULL;
  if (output->extent_result >= 0) fail(cx, "the size of '%s' depends on the data", name);
  Node *yield = graph->body->last;
  Builder b = {graph, graph->body, yield};
  if (loss != LOSS_GIVEN)
    PUSH(cx, &b.origins, pool_copy(cx, &(Origin){"loss", kinds[loss], "loss"}, 1, sizeof(Origin)));
  Value *result = build_loss(&b, loss, node_input(yield, output->result), name);
  if (loss != LOSS_GIVEN) output->name = result->name = "loss";
  node_set_input(yield, output->result, result);
  graph_remove_dead(graph);
}
