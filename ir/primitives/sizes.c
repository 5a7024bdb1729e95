// Sizes and measure: from extents to a value, and from a value to an extent.
#include "ir/descriptor.h"

static void infer_sizes(Context *cx, const Node *node, Signature *out) {
  signature_add(cx, out, node->as.sizes.type, node->as.sizes.extents->layout.shape);
}

static const Tensor *evaluate_sizes(Context *cx, const Node *node, const Tensor *const *inputs) {
  (void)inputs;
  const Tensor *extents = node->as.sizes.extents;
  const Tensor *result = tensor_new(cx, node->as.sizes.type, extents->layout.shape);
  for (int64_t i = 0; i < tensor_count(result); i++) tensor_set(result, i, tensor_get(extents, i));
  return result;
}

static void print_sizes(const Node *node, Text *out) {
  const Tensor *extents = node->as.sizes.extents;
  for (int64_t i = 0; i < tensor_count(extents); i++)
    text_print(out, "%c%s", i ? ',' : ' ',
               extent_text(out->cx, ((const Extent *)extents->data)[i]));
}

static void map_sizes(Attributes *as, const ExtentMap *map) {
  const Tensor *old = as->sizes.extents;
  Extent *extents = pool_copy(map->cx, old->data, tensor_count(old), sizeof *extents);
  for (int64_t i = 0; i < tensor_count(old); i++) extent_map(&extents[i], map);
  as->sizes.extents = tensor_wrap(map->cx, TYPE_I64, old->layout.shape, extents);
}

const Descriptor sizes_descriptor = {
    .name = "sizes",
    .infer = infer_sizes,
    .evaluate = evaluate_sizes,
    .print = print_sizes,
    .map_extents = map_sizes,
    .merges_repeats = true,
};

static void infer_measure(Context *cx, const Node *node, Signature *out) {
  expect_shape(cx, node_input(node, 0), TYPE_I64, SCALAR_SHAPE, "the size");
  signature_add(cx, out, TYPE_I64, SCALAR_SHAPE);
}

static const Tensor *evaluate_measure(Context *cx, const Node *node, const Tensor *const *inputs) {
  const Symbol *symbol = node->as.symbol;
  const int64_t size = tensor_get_int(inputs[0], 0);
  if (size < symbol->least || size > symbol->largest)
    fail(cx, "the size '%s' is %lld, outside its range of %lld..%lld",
         quote_for_terminal(cx, symbol->name), (long long)size, (long long)symbol->least,
         (long long)symbol->largest);
  const Tensor *result = tensor_new(cx, TYPE_I64, SCALAR_SHAPE);
  tensor_copy(result, inputs[0]);
  return result;
}

static void print_measure(const Node *node, Text *out) {
  text_print(out, " %s", node->as.symbol->label);
}

const Descriptor measure_descriptor = {
    .name = "measure",
    .slots = 1,
    .required = 1,
    .infer = infer_measure,
    .evaluate = evaluate_measure,
    .print = print_measure,
    .has_effect = true,
};
