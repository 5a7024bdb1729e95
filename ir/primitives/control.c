// Check, guard, if, loop and yield. evaluate.c runs the regions.
#include "ir/descriptor.h"

static void infer_check(Context *cx, const Node *node, Signature *out) {
  (void)out;
  expect_type(cx, node_input(node, 0), TYPE_BOOL, "the condition");
}

static void infer_guard(Context *cx, const Node *node, Signature *out) {
  expect_shape(cx, node_input(node, 0), TYPE_BOOL, SCALAR_SHAPE, "the condition");
  signature_add(cx, out, TYPE_BOOL, SCALAR_SHAPE);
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
  if (extent_below(loop->trips, 0) || loop->states < loop->conditional ||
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
  if (loop->trips != INT64_MAX) text_print(out, " trips=%s", extent_text(out->cx, loop->trips));
  text_print(out, " states=%d%s", loop->states, loop->conditional ? " conditional" : "");
}

static void map_loop(Attributes *as, const ExtentMap *map) { extent_map(&as->loop.trips, map); }

static const Tensor *evaluate_check(Context *cx, const Node *node, const Tensor *const *inputs) {
  for (int64_t i = 0; i < tensor_count(inputs[0]); i++)
    if (!tensor_get(inputs[0], i).u) fail(cx, "%s", node->as.message);
  return NULL;
}

// An evaluation ends at its first fault, so one that gets this far is sound.
static const Tensor *evaluate_guard(Context *cx, const Node *node, const Tensor *const *inputs) {
  evaluate_check(cx, node, inputs);
  const Tensor *verdict = tensor_new(cx, TYPE_BOOL, SCALAR_SHAPE);
  tensor_copy(verdict, inputs[0]);
  return verdict;
}

static const char *check_fault(Context *cx, const Node *node) {
  (void)cx;
  return node->as.message;
}

const Descriptor check_descriptor = {
    .name = "check",
    .slots = 1,
    .required = 1,
    .infer = infer_check,
    .evaluate = evaluate_check,
    .print = print_check,
    .fault = check_fault,
    .has_effect = true,
};

const Descriptor guard_descriptor = {
    .name = "guard",
    .slots = 2,
    .required = 1,
    .infer = infer_guard,
    .evaluate = evaluate_guard,
    .print = print_check,
    .fault = check_fault,
    .has_effect = true,
};

const Descriptor if_descriptor = {
    .name = "if",
    .slots = 1,
    .required = 1,
    .infer = infer_if,
    .region_names = {"then", "else"},
    .needs_no_kernel = true,
};

const Descriptor loop_descriptor = {
    .name = "loop",
    .infer = infer_loop,
    .print = print_loop,
    .region_names = {"body"},
    .map_extents = map_loop,
    .needs_no_kernel = true,
};

const Descriptor yield_descriptor = {
    .name = "yield",
    .infer = infer_yield,
    .needs_no_kernel = true,
};
