// A product of floats whose weights are dequantised or widened on their way in becomes a narrow
// product, which widens no more than a panel of them at a time.
#include "passes/narrow/narrow.h"

#include "ir/descriptor.h"
#include "passes/narrow/operands.h"

#define RULE "weights"

static void explain(Graph *graph, const Node *node, const char *reason) {
  remark(graph, REMARK_MISSED, RULE, node, "%s has its weights widened whole as it runs: %s",
         node_name(node), reason);
}

static bool read_known_weights(Builder *b, const Node *node, int slot, NarrowWeights *out) {
  const Value *weights = node_input(node, slot);
  if (!has_narrow_source(weights) || !value_is_foldable(weights)) return false;
  const char *objection = read_narrow_weights(b, node, slot, out);
  if (objection) explain(b->graph, node, objection);
  return !objection;
}

// Each weight of a depthwise convolution serves a whole image, so there are few of them.
static bool is_depthwise(const Node *node) {
  return node->primitive == PRIM_CONV && node->as.conv.groups > 1 &&
         node_input(node, CONV_X)->shape.dims[1] == node->as.conv.groups;
}

static Value *build_twin(Builder *b, const Node *node, const NarrowWeights *weights) {
  Attributes as = node->as;
  const bool is_conv = node->primitive == PRIM_CONV;
  Value *in[NARROW_INPUTS] = {node_input(node, MATMUL_A), [NARROW_BIAS] =
                                                              node_input(node, MATMUL_BIAS)};
  give_weights(b, node->primitive, *weights, in,
               is_conv ? &as.conv.quantization : &as.matmul.quantization);
  return is_conv ? build_narrow_conv(b, as.conv, in) : build_narrow_matmul(b, as.matmul, in);
}

static void narrow_product(Graph *graph, const Target *target, Node *node) {
  Builder b = builder_at(graph, node, RULE);
  NarrowWeights weights;
  if (!read_known_weights(&b, node, MATMUL_B, &weights)) return;
  Value *result = is_depthwise(node) ? NULL : build_twin(&b, node, &weights);
  if (!result) {
    node_set_input(node, CONV_WEIGHTS, build_folded(&b, node_input(node, CONV_WEIGHTS)));
    remark(graph, REMARK_MISSED, RULE, node,
           "%s is depthwise, and stores its few weights as floats", node_name(node));
  } else if (result->producer && !target_select(target, result->producer)) {
    explain(graph, node, "no kernel takes them narrow");
  } else {
    remark(graph, REMARK_DONE, RULE, node, "%s reads its %s as they are stored", node_name(node),
           narrow_weights_text(graph->cx, &weights));
    rewrite_replace(graph, node_output(node, 0), result);
  }
}

static Value *for_each_gate_column(Builder *b, Value *parameter, const Value *matrix) {
  parameter = build_reshape(b, parameter, SHAPE(1, shape_count(parameter->shape)));
  return build_broadcast(b, parameter, shape_with(matrix->shape, 0, 1));
}

static void narrow_layer(Graph *graph, Node *node) {
  Builder b = builder_at(graph, node, RULE);
  Values inputs = {pool_copy(graph->cx, node->inputs.items, RECURRENT_INPUTS, sizeof(Value *)),
                   RECURRENT_INPUTS};
  NarrowWeights weights = {0};
  for (int i = 0; i < 2; i++) {
    if (!inputs.items[RECURRENT_W + i]) continue;
    if (!read_known_weights(&b, node, RECURRENT_W + i, &weights)) return;
    inputs.items[RECURRENT_W + i] = weights.codes;
    if (!weights.scale) continue;
    Value *scale = build_folded(&b, build_cast(&b, weights.scale, TYPE_F32));
    inputs.items[RECURRENT_W_SCALE + i] = for_each_gate_column(&b, scale, weights.codes);
    double zero = 0;
    if (!value_is_number(weights.zero, &zero) || zero != 0)
      inputs.items[RECURRENT_W_ZERO + i] = for_each_gate_column(&b, weights.zero, weights.codes);
  }
  const Values outputs = build_node(&b, PRIM_RECURRENT, &node->as, inputs);
  weights.bits = 0;
  remark(graph, REMARK_DONE, RULE, node, "%s reads its %s as they are stored", node_name(node),
         narrow_weights_text(graph->cx, &weights));
  for (int i = 0; i < outputs.count; i++) value_replace(node_output(node, i), outputs.items[i]);
  node_remove(node);
}

// Widening a bias or a norm's scale would be a step of every run, to save a few bytes.
static void fold_widened_vector(Graph *graph, Node *cast) {
  const Value *source = node_input(cast, 0);
  if (!source->constant || !dtype_is_half(source->type) || node_output(cast, 0)->type != TYPE_F32)
    return;
  for (int axis = 0; axis < source->shape.rank; axis++) {
    if (source->shape.dims[axis] != shape_count(source->shape)) continue;
    Builder b = builder_at(graph, cast, RULE);
    rewrite_replace(graph, node_output(cast, 0), build_folded(&b, node_output(cast, 0)));
    return;
  }
}

void keep_weights_narrow(Graph *graph, const Target *target) {
  if (!context_enabled(graph->cx, RULE)) return;
  turn_weights_to_the_right(graph, RULE);
  sink_dequantizations(graph);
  Nodes nodes = graph_nodes(graph);
  for (int i = 0; i < nodes.count; i++) {
    Node *node = nodes.items[i];
    if (!node->parent) continue;
    if (node->primitive == PRIM_RECURRENT)
      narrow_layer(graph, node);
    else if ((node->primitive == PRIM_CONV && conv_is_plain(node)) ||
             (node->primitive == PRIM_MATMUL && !node_input(node, MATMUL_RESIDUAL)))
      narrow_product(graph, target, node);
  }
  nodes = graph_nodes(graph);
  for (int i = 0; i < nodes.count; i++)
    if (nodes.items[i]->parent && node_scalar_op(nodes.items[i]) == OP_CAST)
      fold_widened_vector(graph, nodes.items[i]);
  graph_remove_dead(graph);
}
