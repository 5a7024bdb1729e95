// Says which nodes move narrow elements, and why each reader of a dequantisation stayed float.
#include "ir/descriptor.h"
#include "passes/narrow/operands.h"

#define NO_FORM "it has no form in integers"

void explain_narrow_move(Graph *graph, const Node *node) {
  if (node_needs_kernel(node))
    remark(graph, REMARK_DONE, INTEGERS_RULE, node, "%s moves narrow elements", node_name(node))
        ->count = 0;
}

const char *objection_to_reader(Context *cx, const Value *result) {
  if (result->use_count != 1) return "its result has other readers than one quantisation";
  const Node *user = result->first_use->node;
  if (user->parent != result->producer->parent) return "a loop or a branch reads its result";
  if (node_is_yield(user))
    return user->parent->owner ? "its result leaves a loop or a branch as floats"
                               : "its result is a float output";
  if (user->primitive != PRIM_QUANTIZE)
    return pool_format(cx, "%s reads its result as floats", node_name(user));
  return read_grid(user, &(Grid){0}) ? NULL : "its result has no one known scale of 8 bits";
}

static bool has_integer_form(const Node *node) {
  const Descriptor *d = node_descriptor(node);
  if (node->primitive == PRIM_SOFTMAX) return !node->as.along.logarithm;
  if (node_picks_largest(node) || node_is_plain_sum(node)) return true;
  if (node->primitive == PRIM_POOL) return node->as.pool.kind >= POOL_AVERAGE;
  if (!d->elementwise) return node->primitive == PRIM_CONCAT || node->primitive == PRIM_PAD;
  int tensors = 0;
  for (int slot = 0; slot < node->inputs.count; slot++)
    tensors += !value_is_number(node_input(node, slot), NULL);
  return tensors == 1 || op_combines_codes(node_scalar_op(node));
}

// The last value of the work on floats that one quantize could have taken in with the node.
static const Value *end_of_work(const Node *node) {
  const Node *next = value_only_user(node_output(node, 0));
  const bool goes_on = next && next->parent == node->parent && next->outputs.count == 1 &&
                       (node_descriptor(next)->view || node_is_clamp(next) ||
                        (next->primitive != PRIM_QUANTIZE && node_name(next) == node_name(node)));
  return goes_on ? end_of_work(next) : node_output(node, 0);
}

static const char *why_float(Context *cx, const Node *node) {
  if (node->primitive == PRIM_QUANTIZE)
    return "it does not go from one known scale of 8 bits to another";
  if (!has_integer_form(node)) return NO_FORM;
  for (int slot = 0; slot < node->inputs.count; slot++) {
    const Value *input = node_input(node, slot);
    if (read_coded(input).codes || value_is_number(input, NULL)) continue;
    const bool is_the_models = input->name || is_dequantized(input);
    return is_the_models ? "an operand is not quantised to 8 bits with one known scale" : NO_FORM;
  }
  const char *objection = objection_to_reader(cx, end_of_work(node));
  if (objection) return objection;
  if (node->primitive == PRIM_SOFTMAX) return "a large softmax is quicker so";
  const ScalarOp op = node_scalar_op(node);
  return op == OP_ADD || op == OP_SUB ? "the ratio of its scales does not fit 16 bits" : NO_FORM;
}

// Rows of a table that have scales of their own were never meant to be computed on.
static bool reads_quantized_activation(const Node *node) {
  for (int slot = 0; slot < node->inputs.count; slot++) {
    const Value *input = node_input(node, slot);
    if (input && is_dequantized(input) && !value_is_foldable(input) &&
        shape_count(node_input(input->producer, CONVERT_SCALE)->shape) == 1)
      return true;
  }
  return false;
}

// Products give their own reasons, and a region's boundary computes nothing.
void explain_floats(Graph *graph) {
  Table explained = {0}; // one ONNX node may be several here
  const Nodes nodes = graph_nodes(graph);
  for (int i = 0; i < nodes.count; i++) {
    Node *node = nodes.items[i];
    if (node->primitive == PRIM_MATMUL || node->primitive == PRIM_CONV || node_is_yield(node) ||
        node->regions[0] || node_scalar_op(node) == OP_CAST || node_descriptor(node)->view ||
        !reads_quantized_activation(node) || table_get(&explained, node_name(node)))
      continue;
    table_set(graph->cx, &explained, node_name(node), node);
    remark(graph, REMARK_MISSED, INTEGERS_RULE, node, "%s stays float: %s", node_name(node),
           why_float(graph->cx, node));
  }
}
