// Keeps a mask in place of a tensor that the backward pass only compares with numbers.
//
// Most results of a ReLU are kept anyway, for the gradient of the next layer's weights, and a mask
// would be one tensor more. It pays before a frozen layer, a pool or a mean.
#include "passes/gradient/kept.h"

#include "ir/descriptor.h"
#include "ir/remark.h"

static bool is_backward_test(const Node *node) {
  return node->phase == PHASE_BACKWARD && node_descriptor(node)->elementwise &&
         node_output(node, 0)->type == TYPE_BOOL;
}

static bool only_compares(const Node *node, const Value *value) {
  if (!is_backward_test(node) || node->parent != value_region(value)) return false;
  for (int slot = 0; slot < node->inputs.count; slot++)
    if (node_input(node, slot) != value && !value_is_number(node_input(node, slot), NULL))
      return false;
  return shape_equal(node_output(node, 0)->shape, value->shape);
}

// False if something after the forward pass needs more of `value`, or of a view of it.
static bool collect_tests(Context *cx, const Value *value, Nodes *out) {
  FOR_EACH_USE (use, value) {
    Node *reader = use->node;
    if (primitive_is_view(reader->primitive)) {
      if (!collect_tests(cx, node_output(reader, 0), out)) return false;
    } else if (only_compares(reader, value)) {
      PUSH(cx, out, reader);
    } else if (reader->phase != PHASE_FORWARD || node_is_yield(reader)) {
      return false;
    }
  }
  return true;
}

static bool is_forward(const Value *value) {
  return value->constant || (value->producer && value->producer->phase == PHASE_FORWARD);
}

static bool reads_only_forward(const Node *node) {
  for (int slot = 0; slot < node->inputs.count; slot++)
    if (!is_forward(node_input(node, slot))) return false;
  return true;
}

static const Value *compared(const Node *test) {
  int slot = 0;
  while (value_is_number(node_input(test, slot), NULL)) slot++;
  return node_input(test, slot);
}

// The two tests of a clamp are joined, and that goes forward too, right after the later of them.
static void move_forward(Graph *graph, Node *test, const Node *after, Value *root) {
  node_move_before(test, after->next);
  test->phase = PHASE_FORWARD;
  Value *mask = node_output(test, 0);
  value_derive_piece(graph->cx, mask, root, "the mask of ");
  Node *join = value_only_user(mask);
  if (!join || node_scalar_op(join) != OP_BIT_AND || join->parent != test->parent) return;
  const Node *other = node_input(join, node_input(join, 0) == mask)->producer;
  if (other && other == test->next && reads_only_forward(join))
    move_forward(graph, join, other, root);
}

static void keep_mask_of(Graph *graph, Value *root) {
  Nodes tests = {0};
  if (!dtype_is_float(root->type) || !is_worth_not_keeping(root) ||
      !collect_tests(graph->cx, root, &tests) || tests.count == 0)
    return;
  int64_t bytes = 0;
  for (int i = 0; i < tests.count; i++) {
    if (!reads_only_forward(tests.items[i])) return;
    bytes += value_bytes(node_output(tests.items[i], 0));
  }
  if (bytes >= value_bytes(root)) return;
  for (int i = 0; i < tests.count; i++)
    move_forward(graph, tests.items[i], compared(tests.items[i])->producer, root);
  remark(graph, REMARK_DONE, "masks", root->producer,
         "only a mask of %s is kept for the backward pass", value_name(root));
}

void keep_masks(Graph *graph, const Target *target) {
  (void)target;
  Values roots = {0};
  FOR_EACH_NODE (node, graph->body)
    for (int i = 0; i < node->outputs.count; i++)
      if (node->phase == PHASE_FORWARD && !primitive_is_view(node->primitive))
        PUSH(graph->cx, &roots, node_output(node, i));
  for (int i = 0; i < roots.count; i++) keep_mask_of(graph, roots.items[i]);
}
