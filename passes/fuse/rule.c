// Applies tables of rules, and turns matches and failures into remarks.
#include "passes/fuse/rule.h"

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

void near_miss_hold(Recogniser *recogniser, const Match *failed) {
  PUSH(recogniser->graph->cx, &recogniser->misses,
       (NearMiss){failed->rule, failed->root->producer, match_culprit(failed),
                  failed->failure.value, match_complaint(failed)});
}

void near_misses_report(Recogniser *recogniser) {
  Graph *graph = recogniser->graph;
  for (int i = 0; i < recogniser->misses.count; i++) {
    const NearMiss *miss = &recogniser->misses.items[i];
    if (!miss->root->parent) continue;
    Remark *said = remark(graph, REMARK_MISSED, miss->rule, miss->culprit, "no match at %s: %s",
                          node_name(miss->culprit), miss->complaint);
    said->format = miss->complaint; // only the same complaint is a repeat
    remark_about_node(graph, said, miss->root);
    remark_about_value(graph, said, miss->value);
  }
  recogniser->misses.count = 0;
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

void rules_apply(Recogniser *recogniser, const Rule *rules, int count) {
  Graph *graph = recogniser->graph;
  Match match = match_new(graph, NULL);
  Nodes nodes = graph_nodes(graph);
  for (int i = 0; i < nodes.count; i++) {
    Node *node = nodes.items[i];
    if (node->outputs.count != 1 || !dtype_is_float(node_output(node, 0)->type)) continue;
    for (const Rule *rule = rules; rule < rules + count && node->parent; rule++) {
      if (!context_enabled(graph->cx, rule->name)) continue;
      match.rule = rule->name;
      if (match_value(&match, rule->pattern, node_output(node, 0)))
        rule_rewrite(rule, &match);
      else if (match.failure.near)
        near_miss_hold(recogniser, &match);
    }
  }
}
