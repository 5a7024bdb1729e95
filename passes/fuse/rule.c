// Applies tables of rules, and turns matches and failures into remarks.
#include "passes/fuse/rule.h"

#include "ir/descriptor.h"

Origins origins_of(Context *cx, Nodes nodes) {
  enum { FEW_ORIGINS = 128 };
  int64_t total = 0;
  for (int i = 0; i < nodes.count; i++) total += nodes.items[i]->origins.count;
  Origins origins = {0};
  if (total <= FEW_ORIGINS) {
    for (int i = 0; i < nodes.count; i++) origins_add(cx, &origins, nodes.items[i]->origins);
    return origins;
  }
  Table seen = {0}; // origins_add would be quadratic in the length of an unrolled layer
  for (int i = 0; i < nodes.count; i++)
    for (int j = 0; j < nodes.items[i]->origins.count; j++) {
      const Origin *origin = nodes.items[i]->origins.items[j];
      if (table_get(&seen, origin->name) == origin) continue;
      table_set(cx, &seen, origin->name, (void *)origin);
      PUSH(cx, &origins, origin);
    }
  return origins;
}

const char *origins_text(Context *cx, Origins origins) {
  enum { MOST_NAMED = 3 };
  int named = origins.count > MOST_NAMED ? MOST_NAMED - 1 : origins.count;
  Text text = text_new(cx);
  for (int i = 0; i < named; i++) {
    const char *separator = i == origins.count - 1 ? " and " : ", ";
    text_print(&text, "%s%s", i ? separator : "", origins.items[i]->name);
  }
  if (named < origins.count) text_print(&text, " and %d more", origins.count - named);
  return text_string(&text);
}

void rewrite_extend(Builder *b, Match *match) {
  Node *user = value_only_user(match->root);
  origins_add(b->graph->cx, &b->origins, user->origins);
  b->before = user;
  match->root = node_output(user, 0);
}

void rewrite_replace(Graph *graph, Value *value, Value *replacement) {
  value_replace(value, replacement);
  node_remove_if_dead(graph, value->producer);
}

bool nodes_have(Nodes nodes, const Node *node) {
  for (int i = 0; i < nodes.count; i++)
    if (nodes.items[i] == node) return true;
  return false;
}

Nodes nodes_behind(Context *cx, const Value *value, const Value *wall, bool past_products) {
  enum { MOST_NODES = 48, MOST_GROWTH = 4 };
  Nodes nodes = {0};
  if (value->producer && value != wall) PUSH(cx, &nodes, value->producer);
  for (int i = 0; i < nodes.count; i++) {
    const Node *node = nodes.items[i];
    if (!past_products && node_descriptor(node)->product) continue;
    for (int slot = 0; slot < node->inputs.count && slot < MOST_NODES; slot++) {
      const Value *input = node_input(node, slot);
      if (input && input != wall && input->producer && input->producer->parent == node->parent &&
          shape_largest_count(input->shape) <= MOST_GROWTH * shape_largest_count(value->shape) &&
          nodes.count < MOST_NODES && !nodes_have(nodes, input->producer))
        PUSH(cx, &nodes, input->producer);
    }
  }
  return nodes;
}

bool value_soon_reaches(Context *cx, const Value *value, const Value *source) {
  Nodes nodes = nodes_behind(cx, value, source, true);
  for (int i = 0; source && i < nodes.count; i++)
    for (int slot = 0; slot < nodes.items[i]->inputs.count; slot++)
      if (node_input(nodes.items[i], slot) == source) return true;
  return value == source;
}

void remarks_reverse(Graph *graph, int first) {
  Remark **remarks = graph->remarks.items;
  for (int last = graph->remarks.count - 1; first < last; first++, last--) {
    Remark *swapped = remarks[first];
    remarks[first] = remarks[last];
    remarks[last] = swapped;
  }
}

static void rule_rewrite(const Rule *rule, Match *match) {
  Graph *graph = match->graph;
  Builder b = builder_at(graph, match->root->producer, rule->name);
  b.origins = origins_of(graph->cx, match_nodes(match));
  Value *result = rule->rewrite(&b, match);
  Remark *said = remark(graph, REMARK_DONE, rule->name, result->producer, "%s are %s",
                        origins_text(graph->cx, b.origins), rule->title);
  remark_about_value(graph, said, match->root);
  rewrite_replace(graph, match->root, build_broadcast(&b, result, match->root->shape));
}

static bool could_be_a_root(const Node *node) {
  return node->outputs.count == 1 && dtype_is_float(node_output(node, 0)->type);
}

void rules_apply(Recogniser *recogniser, const Rule *rules, int count) {
  Graph *graph = recogniser->graph;
  const int first = recogniser->rules.count;
  for (const Rule *rule = rules; rule < rules + count; rule++)
    if (context_enabled(graph->cx, rule->name)) PUSH(graph->cx, &recogniser->rules, rule);
  Match match = match_new(graph, NULL);
  Nodes nodes = graph_nodes(graph);
  for (int i = 0; i < nodes.count; i++) {
    Node *node = nodes.items[i];
    for (int j = first; j < recogniser->rules.count && node->parent && could_be_a_root(node); j++) {
      const Rule *rule = recogniser->rules.items[j];
      match.rule = rule->name;
      if (rule->rewrite && match_value(&match, rule->pattern, node_output(node, 0)))
        rule_rewrite(rule, &match);
    }
  }
}

// By node id: above zero if one of the rule's signs is the node, or lies a little way before it.
static const uint8_t *spread_signs(Graph *graph, Nodes nodes, const Rule *rule) {
  enum { REACH = 8 };
  uint8_t *reach = NEW_ARRAY(graph->cx, uint8_t, graph->node_count);
  for (int i = 0; i < nodes.count; i++) {
    const Node *node = nodes.items[i];
    uint8_t *own = &reach[node->id];
    if (!rule->is_sign || rule->is_sign(graph, node)) *own = REACH;
    for (int slot = 0; *own < REACH && slot < node->inputs.count; slot++) {
      const Value *input = node_input(node, slot);
      if (input && input->producer) *own = (uint8_t)max_i64(*own, reach[input->producer->id] - 1);
    }
  }
  return reach;
}

void rules_report_near_misses(Recogniser *recogniser) {
  Graph *graph = recogniser->graph;
  Match match = match_new(graph, NULL);
  Nodes nodes = graph_nodes(graph);
  const uint8_t **signs = NEW_ARRAY(graph->cx, const uint8_t *, recogniser->rules.count);
  for (int j = 0; j < recogniser->rules.count; j++)
    signs[j] = spread_signs(graph, nodes, recogniser->rules.items[j]);
  for (int i = 0; i < nodes.count; i++)
    for (int j = 0; j < recogniser->rules.count && could_be_a_root(nodes.items[i]); j++) {
      if (!signs[j][nodes.items[i]->id]) continue;
      const Rule *rule = recogniser->rules.items[j];
      match.rule = rule->name;
      if (!match_nearly(&match, rule->pattern, node_output(nodes.items[i], 0), NULL, 0)) continue;
      NearMiss miss = near_miss_of(&match);
      if (rule->surroundings) rule->surroundings(&match, &miss);
      PUSH(graph->cx, &recogniser->misses, miss);
    }
  near_misses_report(graph, recogniser->misses);
}
