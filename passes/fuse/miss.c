// One wrong node is seen from several roots and by several rules. The readings are taken best
// first, and one is dropped if a better one has explained most of its nodes or blamed the same
// node.
#include "passes/fuse/miss.h"

#include <stdlib.h>

Remark *miss_remark(Graph *graph, const char *rule, const char *lead, Reason reason, Nodes work) {
  Remark *said = remark(graph, REMARK_MISSED, rule, reason.node, "%s: %s", lead, reason.text);
  said->format = reason.key;
  said->differing = node_name(reason.node);
  said->expected = reason.expected;
  said->found = reason.found;
  for (int i = 0; i < work.count; i++) {
    PUSH(graph->cx, &said->work, work.items[i]);
    remark_about_node(graph, said, work.items[i]);
  }
  return said;
}

NearMiss near_miss_of(const Match *near_match) {
  Context *cx = near_match->graph->cx;
  NearMiss miss = {near_match->rule, near_match->root->producer, reason_of(near_match),
                   match_nodes(near_match), .merit = match_merit(near_match)};
  for (int i = 0; i < near_match->progress.differences; i++) {
    const Difference *difference = &near_match->differences[i];
    if (difference->kind == DIFFERS_BY_CHANGE || difference->kind == DIFFERS_BY_INSERTION)
      PUSH(cx, &miss.pattern, (Node *)difference->node);
  }
  for (int i = 0; i < miss.pattern.count; i++) PUSH(cx, &miss.work, miss.pattern.items[i]);
  return miss;
}

bool is_first_blame(Context *cx, Table *blamed, const char *rule, const Node *node) {
  const void *identity = node->origins.count ? (const void *)node->origins.items[0] : node;
  const char *key = pool_format(cx, "%s %p", rule, identity);
  if (table_get(blamed, key)) return false;
  table_set(cx, blamed, key, blamed);
  return true;
}

// Ties go to the earlier, which is the one nearer the start of the array.
static int compare_merit(const void *a, const void *b) {
  const NearMiss *x = *(const NearMiss *const *)a, *y = *(const NearMiss *const *)b;
  if (x->merit != y->merit) return x->merit > y->merit ? -1 : 1;
  return (x > y) - (x < y);
}

typedef struct {
  bool is_explained;
  const NearMiss *reported; // whose root this is
} Claim;

static bool stake_claim(Context *cx, Claim *claims, Table *blamed, const NearMiss *miss) {
  int explained = 0;
  for (int i = 0; i < miss->pattern.count; i++)
    explained += claims[miss->pattern.items[i]->id].is_explained;
  if (2 * explained >= miss->pattern.count || claims[miss->root->id].reported) return false;
  for (int i = 0; i < miss->pattern.count; i++)
    claims[miss->pattern.items[i]->id].is_explained = true;
  // One norm over the hoisted projection of every cell is one miss.
  return is_first_blame(cx, blamed, miss->rule, miss->reason.node);
}

void near_misses_report(Graph *graph, NearMisses misses) {
  Context *cx = graph->cx;
  if (!misses.count) return;
  const NearMiss **ranked = NEW_ARRAY(cx, const NearMiss *, misses.count);
  for (int i = 0; i < misses.count; i++) ranked[i] = &misses.items[i];
  qsort((void *)ranked, (size_t)misses.count, sizeof *ranked, compare_merit);
  Table blamed = {0};
  Claim *claims = NEW_ARRAY(cx, Claim, graph->node_count);
  for (int i = 0; i < misses.count; i++)
    if (ranked[i]->root->parent && stake_claim(cx, claims, &blamed, ranked[i]))
      claims[ranked[i]->root->id].reported = ranked[i];

  Nodes nodes = graph_nodes(graph);
  for (int i = 0; i < nodes.count; i++) {
    const NearMiss *miss = claims[nodes.items[i]->id].reported;
    if (miss)
      miss_remark(graph, miss->rule,
                  pool_format(cx, "no match at %s", node_name(miss->reason.node)), miss->reason,
                  miss->work);
  }
}

Table missed_origins(const Graph *graph) {
  Table names = {0};
  for (int i = 0; i < graph->remarks.count; i++) {
    Remark *said = graph->remarks.items[i];
    if (said->differing) table_set(graph->cx, &names, said->differing, said);
    for (int j = 0; j < said->work.count; j++) {
      Origins origins = said->work.items[j]->origins;
      for (int k = 0; k < origins.count; k++)
        table_set(graph->cx, &names, origins.items[k]->name, said);
    }
  }
  return names;
}
