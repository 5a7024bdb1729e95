// Check, if, loop and yield. evaluate.c runs them.
#include "ir/descriptor.h"

static void infer_check(Context *cx, const Node *node, Signature *out) {
  (void)out;
  expect_type(cx, node_input(node, 0), TYPE_BOOL, "the condition");
}

static void infer_if(Context *cx, const Node *node, Signature *out) {
  expect_shape(cx, node_input(node, 0), TYPE_BOOL, SCALAR_SHAPE, "the condition");
  const Values then = region_results(node->regions[0]),
               otherwise = region_results(node->regions[1]);
  if (then.count != otherwise.count)
    fail(cx, "the branches have %d and %d results", then.count, otherwise.count);
  for (int i = 0; i < then.count; i++) {
    expect_shape(cx, otherwise.items[i], then.items[i]->type, then.items[i]->shape,
                 "to match the then branch, a result of the else branch");
    signature_add(cx, out, then.items[i]->type, then.items[i]->shape);
  }
}

static void infer_loop(Context *cx, const Node *node, Signature *out) {
  const LoopAttributes *loop = &node->as.loop;
  const Values parameters = node->regions[0]->parameters,
               results = region_results(node->regions[0]);
  if (loop->trips < 0 || loop->states < loop->conditional ||
      parameters.count != node->inputs.count || parameters.count < loop->states ||
      results.count < loop->states)
    fail(cx, "the loop's inputs, parameters and results do not fit together");
  if (loop->conditional)
    expect_shape(cx, node_input(node, 0), TYPE_BOOL, SCALAR_SHAPE, "the condition");
  for (int i = 0; i < parameters.count; i++) {
    const Value *parameter = parameters.items[i];
    const Shape shape =
        i < loop->states ? parameter->shape : shape_join(cx, SHAPE(loop->trips), parameter->shape);
    expect_shape(cx, node_input(node, i), parameter->type, shape, "an input of the loop");
    if (i < loop->states)
      expect_shape(cx, results.items[i], parameter->type, shape, "a state after one trip");
  }
  for (int i = 0; i < results.count; i++) {
    const Value *result = results.items[i];
    signature_add(cx, out, result->type,
                  i < loop->states ? result->shape
                                   : shape_join(cx, SHAPE(loop->trips), result->shape));
  }
}

static void infer_yield(Context *cx, const Node *node, Signature *out) {
  (void)cx, (void)node, (void)out;
}

static void print_check(const Node *node, Text *out) {
  text_print(out, " %s", quote_for_c(out->cx, node->as.message));
}

static void print_loop(const Node *node, Text *out) {
  const LoopAttributes *loop = &node->as.loop;
  if (loop->trips != INT64_MAX) text_print(out, " trips=%lld", (long long)loop->trips);
  text_print(out, " states=%d%s", loop->states, loop->conditional ? " conditional" : "");
}

const Descriptor check_descriptor = {"check", 1, 1, infer_check, .print = print_check};
const Descriptor if_descriptor = {"if", 1, 1, infer_if};
const Descriptor loop_descriptor = {"loop", 0, 0, infer_loop, .print = print_loop};
const Descriptor yield_descriptor = {"yield", 0, 0, infer_yield};
