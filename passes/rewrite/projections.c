// Makes one product of an attention's queries, keys and values, where they are projections of one
// tensor. Each alone has too few tiles to fill a card. The attention needs all three at once
// anyway, so joining them adds nothing to what is alive at that step.
#include "ir/descriptor.h"
#include "ir/remark.h"
#include "passes/rewrite/rewrite.h"

#define RULE "qkv"

// Enough for the heads' views, a rotary embedding and a repetition of grouped heads.
enum { MOST_NODES_BETWEEN = 24 };

// A product with a matrix of weights and at most a bias.
static bool is_projection(const Node *node) {
  if (node->primitive != PRIM_MATMUL) return false;
  const Value *weights = node_input(node, MATMUL_B), *bias = node_input(node, MATMUL_BIAS);
  return weights->constant && weights->shape.rank == 2 && (!bias || bias->constant) &&
         !node_input(node, MATMUL_RESIDUAL) && node->as.matmul.activation.op == OP_NONE &&
         !value_is_result(node_output(node, 0));
}

// The nearest one that `value` comes from through views and elementwise work, or NULL.
static Node *find_projection(Context *cx, const Node *attention, Value *value) {
  Values frontier = values_of_one(cx, value);
  for (int i = 0; i < frontier.count && i < MOST_NODES_BETWEEN; i++) {
    Node *node = frontier.items[i]->producer;
    if (!node || node->parent != attention->parent) continue;
    if (is_projection(node)) return node;
    if (!node_descriptor(node)->view && !node_descriptor(node)->elementwise) continue;
    for (int slot = 0; slot < node->inputs.count; slot++)
      if (!value_at_largest(node_input(node, slot))) PUSH(cx, &frontier, node_input(node, slot));
  }
  return NULL;
}

// Those of the attention's projections that read the same tensor as its keys' does.
static Nodes find_siblings(Context *cx, const Node *attention) {
  Nodes siblings = {0};
  const Node *keys = find_projection(cx, attention, node_input(attention, ATTENTION_K));
  for (int slot = ATTENTION_Q; keys && slot <= ATTENTION_V; slot++) {
    Node *node = find_projection(cx, attention, node_input(attention, slot));
    bool is_new = node && node_input(node, MATMUL_A) == node_input(keys, MATMUL_A);
    for (int i = 0; i < siblings.count; i++) is_new &= siblings.items[i] != node;
    if (is_new) PUSH(cx, &siblings, node);
  }
  return siblings;
}

static int64_t columns_of(const Node *projection) {
  return tensor_dim(node_input(projection, MATMUL_B)->constant, 1);
}

static Value *join_biases(Builder *b, Nodes siblings) {
  Values parts = {0};
  bool has_any = false;
  for (int i = 0; i < siblings.count; i++) {
    const Node *node = siblings.items[i];
    Value *bias = node_input(node, MATMUL_BIAS);
    has_any |= bias != NULL;
    PUSH(b->graph->cx, &parts,
         bias ? bias : build_filled(b, node_output(node, 0)->type, SHAPE(columns_of(node)), 0));
  }
  return has_any ? build_concat(b, parts, 0) : NULL;
}

// The product goes just after what it reads, which is before any use of the ones that it replaces.
static void join(Graph *graph, Node *attention, Nodes siblings) {
  Context *cx = graph->cx;
  Value *x = node_input(siblings.items[0], MATMUL_A);
  bool is_local = x->producer && x->producer->parent == attention->parent;
  Builder b = {graph, attention->parent, is_local ? x->producer->next : attention->parent->first,
               .rule = RULE};
  Values matrices = {0};
  for (int i = 0; i < siblings.count; i++) {
    PUSH(cx, &matrices, node_input(siblings.items[i], MATMUL_B));
    origins_add(cx, &b.origins, siblings.items[i]->origins);
  }
  Value *weights = build_concat(&b, matrices, 1);
  if (!weights->constant) { // too large to fold
    node_remove_if_dead(graph, weights->producer);
    return;
  }
  Values inputs = VALUES(x, weights, join_biases(&b, siblings));
  Value *all = build_node(&b, PRIM_MATMUL, &(Attributes){0}, inputs).items[0];
  remark(graph, REMARK_DONE, RULE, all->producer, "one product makes the %s of %s",
         siblings.count == 3 ? "queries, keys and values" : "keys and one more operand",
         node_name(attention));

  int64_t first = 0;
  for (int i = 0; i < siblings.count; first += columns_of(siblings.items[i++])) {
    Node *node = siblings.items[i];
    b.origins = node->origins;
    value_replace(node_output(node, 0),
                  build_narrow(&b, all, all->shape.rank - 1, first, columns_of(node)));
  }
  for (int i = 0; i < siblings.count; i++) node_remove(siblings.items[i]);
}

void join_projections(Graph *graph, const Target *target) {
  if (!target->joins_projections) return;
  Nodes nodes = graph_nodes(graph);
  for (int i = 0; i < nodes.count; i++) {
    if (nodes.items[i]->primitive != PRIM_ATTENTION) continue;
    Nodes siblings = find_siblings(graph->cx, nodes.items[i]);
    if (siblings.count > 1) join(graph, nodes.items[i], siblings);
  }
}
