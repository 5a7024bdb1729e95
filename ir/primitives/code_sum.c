// The sum of two quantised tensors, or one of them on another grid.
#include "ir/descriptor.h"
#include "ir/narrow.h"
#include "ir/shorthand.h"

static void infer_code_sum(Context *cx, const Node *node, Signature *out) {
  Shape shape = SCALAR_SHAPE;
  for (int slot = 0; slot < node->inputs.count; slot++) {
    const Value *codes = node_input(node, slot);
    if (!dtype_is_byte(codes->type)) fail(cx, "%s is no type of codes", dtype_name(codes->type));
    shape = shape_broadcast(cx, shape, codes->shape);
  }
  signature_add(cx, out, node->as.code_sum.type, shape);
}

static Values decompose_code_sum(Builder *b, const Node *node) {
  const AcCodeSum *sum = &node->as.code_sum.sum;
  Value *total = NULL;
  for (int slot = 0; slot < node->inputs.count; slot++) {
    Value *codes = build_cast(b, node_input(node, slot), TYPE_I32);
    total = accumulate(b, total, scaled_by(b, codes, sum->weights[slot]));
  }
  return values_of_one(b->graph->cx, build_requantized(b, offset_by(b, total, sum->offset),
                                                       build_number(b, TYPE_F32, sum->factor),
                                                       sum->codes, node->as.code_sum.type));
}

void codes_print(const char *role, AcCodes codes, Text *out) {
  text_print(out, " %s=%d[%d..%d]", role, codes.zero, codes.low, codes.high);
}

void code_sum_print(const AcCodeSum *sum, Text *out) {
  text_print(out, " sum=(%d,%d,%d)*%.9g", sum->weights[0], sum->weights[1], sum->offset,
             sum->factor);
  codes_print("sum_codes", sum->codes, out);
}

static void print_code_sum(const Node *node, Text *out) {
  code_sum_print(&node->as.code_sum.sum, out);
}

const Descriptor code_sum_descriptor = {
    .name = "code_sum",
    .required = 1,
    .infer = infer_code_sum,
    .decompose = decompose_code_sum,
    .print = print_code_sum,
    .reach = reach_aligned,
    .cheap_to_repeat = true,
    .is_light = true,
};
