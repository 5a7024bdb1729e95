#include "passes/gradient/sweep.h"

#include "ir/descriptor.h"

Value *build_dense_gradient(Builder *b, const Value *value, const Gradient *gradient) {
  Value *sum = gradient->dense ? gradient->dense : build_filled(b, value->type, value->shape, 0);
  for (int i = 0; i < gradient->rows.count; i++) {
    const GradientRows *rows = &gradient->rows.items[i];
    sum = build_scatter(b, OP_ADD, sum, rows->axis, rows->indices, rows->rows);
  }
  return sum;
}

// What joins the parts of a parameter's gradient is on behalf of the node that first reads it.
static Origins origins_of_reader(const Value *parameter) {
  return parameter->first_use ? parameter->first_use->node->origins : (Origins){0};
}

Gradient *differentiate(Graph *graph, Value **loss, Values by) {
  Context *cx = graph->cx;
  expect_float(cx, *loss, "the loss");
  if (shape_count((*loss)->shape) != 1)
    fail(cx, "the loss has shape %s, and must be one number", shape_text(cx, (*loss)->shape));
  flatten_heads(graph);
  Region *body = graph->body;
  Node *yield = body->last && node_is_yield(body->last) ? body->last : NULL;
  Node *last = yield ? yield->previous : body->last;

  Sweep s = {graph, .loss = *loss};
  for (int i = 0; i < by.count; i++)
    tally_of(&s, by.items[i])->is_active = dtype_is_float(by.items[i]->type);
  mark_active(&s, body->first, yield);
  Builder b = {graph, body, yield, .rule = GRADIENT_RULE, .phase = PHASE_BACKWARD};
  add_gradient(&s, &b, s.loss, build_filled(&b, s.loss->type, s.loss->shape, 1));
  sweep_from(&s, &b, last);

  Gradient *gradients = NEW_ARRAY(cx, Gradient, by.count);
  for (int i = 0; i < by.count; i++) {
    b.origins = origins_of_reader(by.items[i]);
    gradients[i] = take_gradient(&s, &b, by.items[i]);
  }
  explain_missing(&s, &b, by, gradients);
  *loss = s.loss;
  return gradients;
}
