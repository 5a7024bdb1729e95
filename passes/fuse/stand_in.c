#include "passes/fuse/stand_in.h"

#include "ir/descriptor.h"
#include "passes/fuse/rule.h"

typedef struct {
  Value *scores; // NULL if the weights are made in some other way
  Nodes nodes;
} StandIn;

static bool is_scale_or_mask(const Node *node) {
  ScalarOp op = node_scalar_op(node);
  return op == OP_MUL || op == OP_DIV || op == OP_ADD || op == OP_SUB || op == OP_SELECT;
}

static bool is_arithmetic(const Node *node) {
  return node_descriptor(node)->elementwise || node->primitive == PRIM_REDUCE ||
         node->primitive == PRIM_RESHAPE || node->primitive == PRIM_BROADCAST;
}

// The nearest product of the weights' size, after its scales and masks.
static Value *find_scores(Nodes behind, const Value *weights) {
  for (int i = 0; i < behind.count; i++) {
    Value *scores = node_output(behind.items[i], 0);
    if (behind.items[i]->primitive != PRIM_MATMUL ||
        shape_count(scores->shape) != shape_count(weights->shape))
      continue;
    while (scores != weights && scores->use_count == 1 && is_scale_or_mask(value_only_user(scores)))
      scores = node_output(value_only_user(scores), 0);
    return scores;
  }
  return NULL;
}

// Adds the nodes of `behind` that are computed from `value`. False unless all are arithmetic.
static bool gather_readers(Context *cx, Nodes behind, const Value *value, Nodes *readers) {
  FOR_EACH_USE (use, value) {
    if (!nodes_have(behind, use->node) || nodes_have(*readers, use->node)) continue;
    PUSH(cx, readers, use->node);
    if (!is_arithmetic(use->node) ||
        !gather_readers(cx, behind, node_output(use->node, 0), readers))
      return false;
  }
  return true;
}

static StandIn find_stand_in(Context *cx, const Value *weights) {
  if (!weights->producer || !node_descriptor(weights->producer)->elementwise) return (StandIn){0};
  Nodes behind = nodes_behind(cx, weights, NULL, false);
  StandIn found = {find_scores(behind, weights)};
  if (!found.scores || !gather_readers(cx, behind, found.scores, &found.nodes)) return (StandIn){0};
  // One node in place of the softmax is a change like any other.
  return origins_of(cx, found.nodes).count > 1 ? found : (StandIn){0};
}

Value *stand_in_pass(Match *match, Value *weights) {
  StandIn found = find_stand_in(match->graph->cx, weights);
  for (int i = 0; i < found.nodes.count; i++)
    if (!match_cover(match, node_output(found.nodes.items[i], 0))) return NULL;
  return found.scores;
}

const char *stand_in_describe(const Match *match, const Value *weights) {
  Context *cx = match->graph->cx;
  Origins origins = origins_of(cx, find_stand_in(cx, weights).nodes);
  return pool_format(cx, "%s in its place", origins_text(cx, origins));
}
