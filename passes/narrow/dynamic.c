// Dynamic quantisation ends each product of integers with a cast to float32 and a scale, which is
// the input's times the weights'. The product can do both, so that its int32 sums are never stored.
// If no other product shares its codes, it can make those too, a few rows at a time.
#include "ir/descriptor.h"
#include "passes/fuse/chain.h"
#include "passes/narrow/operands.h"

typedef struct {
  Value *of_input, *of_weights; // the first may be NULL
} Scales;

static Scales split_scale(Builder *b, Value *scale) {
  const Node *product = scale->producer;
  for (int slot = 0; node_scalar_op(product) == OP_MUL && slot < 2; slot++) {
    Value *one = node_input(product, slot), *other = node_input(product, 1 - slot);
    if (shape_count(one->shape) == 1 && other->constant)
      return (Scales){build_reshape(b, one, SCALAR_SHAPE), other};
  }
  if (scale->constant || shape_count(scale->shape) != 1) return (Scales){NULL, scale};
  return (Scales){build_reshape(b, scale, SCALAR_SHAPE), build_number(b, TYPE_F32, 1)};
}

void absorb_dynamic_scale(Graph *graph, Node *product) {
  if (node_output(product, 0)->type != TYPE_I32 || node_input(product, NARROW_BIAS)) return;
  Chain chain = chain_start(graph, product);
  if (chain_next(&chain)) return;
  Node *cast = value_only_user(chain_tip(&chain));
  if (node_scalar_op(cast) != OP_CAST || node_output(cast, 0)->type != TYPE_F32 ||
      cast->parent != product->parent)
    return;
  chain_take(&chain, cast);
  Node *next = chain_next(&chain);
  Value *scale = node_scalar_op(next) == OP_MUL
                     ? node_input(next, node_input(next, 0) == chain_tip(&chain))
                     : NULL;
  if (!scale || !chain_is_per_channel(&chain, scale->shape)) {
    remark(graph, REMARK_MISSED, INTEGERS_RULE, product,
           "%s stores its int32 sums: no scale for each column follows their cast",
           node_name(product));
    return;
  }
  chain_take(&chain, next);

  Builder b = chain_builder(&chain, INTEGERS_RULE);
  const Scales scales = split_scale(&b, scale);
  Value **in = pool_copy(graph->cx, product->inputs.items, NARROW_INPUTS, sizeof(Value *));
  in[NARROW_SCALE] = scales.of_weights;
  in[NARROW_X_SCALE] = scales.of_input;
  Attributes as = product->as;
  const bool is_conv = product->primitive == PRIM_NARROW_CONV;
  (is_conv ? &as.conv.quantization : &as.matmul.quantization)->type = TYPE_F32;
  Value *result =
      is_conv ? build_narrow_conv(&b, as.conv, in) : build_narrow_matmul(&b, as.matmul, in);
  remark(graph, REMARK_DONE, INTEGERS_RULE, result->producer,
         "%s: an integer product that scales its sums to floats",
         origins_text(graph->cx, b.origins));
  chain_replace(&b, &chain, result);
}

static bool are_one_scalar(const Value *a, const Value *b) {
  return a && b && value_root(a) == value_root(b) && shape_count(value_root(a)->shape) == 1;
}

void absorb_quantization(Graph *graph, const Target *target, Node *product) {
  const Value *codes = node_input(product, NARROW_X);
  const Node *maker = codes->producer;
  if (!maker || maker->primitive != PRIM_QUANTIZE || codes->use_count != 1 ||
      codes->type != TYPE_U8 || maker->as.conversion.bits ||
      node_input(maker, 0)->type != TYPE_F32 || node_output(product, 0)->type != TYPE_F32 ||
      !are_one_scalar(node_input(maker, 1), node_input(product, NARROW_X_SCALE)) ||
      !are_one_scalar(node_input(maker, 2), node_input(product, NARROW_X_ZERO)))
    return;
  Builder b = builder_at(graph, product, INTEGERS_RULE);
  Value **in = pool_copy(graph->cx, product->inputs.items, NARROW_INPUTS, sizeof(Value *));
  in[NARROW_X] = node_input(maker, 0);
  MatmulAttributes how = product->as.matmul;
  how.quantization.quantizes_input = true;
  Value *result = build_narrow_matmul(&b, how, in);
  if (!result->producer || !target_select(target, result->producer)) return;
  remark(graph, REMARK_DONE, INTEGERS_RULE, result->producer,
         "%s quantises its input as it goes, and stores no codes", node_name(product));
  value_replace(node_output(product, 0), result);
}
