// Differentiates the loss by the weights.
#include "passes/train/train.h"

WeightGradients add_gradients(Graph *graph) {
  Context *cx = graph->cx;
  WeightGradients all = {0}, reached = {0};
  Values weights = {0};
  for (int i = 0; i < graph->states.count; i++) {
    if (graph->states.items[i].role != STATE_WEIGHT) continue;
    PUSH(cx, &all, (WeightGradient){i});
    PUSH(cx, &weights, graph->body->parameters.items[graph->states.items[i].input]);
  }
  const int result = graph->outputs.items[0].result;
  Value *loss = node_input(graph->body->last, result);
  const Gradient *gradients = differentiate(graph, &loss, weights);
  node_set_input(graph->body->last, result, loss);

  const Value *unreached = NULL;
  for (int i = 0; i < all.count; i++) {
    if (!gradient_is_zero(&gradients[i]))
      PUSH(cx, &reached, (WeightGradient){all.items[i].state, gradients[i]});
    else if (!unreached)
      unreached = weights.items[i];
  }
  cx->place = NULL;
  if (reached.count == 0)
    fail(cx, "there is nothing to train: no gradient of the loss reaches a trainable initializer");
  const int others = all.count - reached.count - 1;
  if (unreached)
    note(cx, "no gradient of the loss reaches '%s'%s, which will stay as in the file",
         quote_for_terminal(cx, unreached->name),
         others ? pool_format(cx, " or %d more", others) : "");
  return reached;
}
