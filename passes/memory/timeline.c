#include "passes/memory/timeline.h"

#include "ir/liveness.h"

// A view reads nothing, and its readers keep its root alive.
static void touch_roots(Liveness *liveness, Values values) {
  for (int i = 0; i < values.count; i++)
    if (values.items[i]) liveness_touch(liveness, value_root(values.items[i])->id);
}

static void walk_region(Timeline *t, Liveness *liveness, const Region *region);

static void walk_node(Timeline *t, Liveness *liveness, const Node *node) {
  const bool is_loop = node_is_loop(node);
  t->begin[node->id] = t->end[node->id] =
      is_loop ? liveness_enter_loop(liveness) : liveness_advance(liveness);
  PUSH(liveness->cx, &t->node_at, node);
  if (primitive_is_view(node->primitive)) return;
  touch_roots(liveness, node->inputs);
  touch_roots(liveness, node->outputs);
  if (!node->regions[0]) return;
  for (int i = 0; i < 2 && node->regions[i]; i++) walk_region(t, liveness, node->regions[i]);
  t->end[node->id] = is_loop ? liveness_leave_loop(liveness) : liveness_advance(liveness);
  PUSH(liveness->cx, &t->node_at, node);
  touch_roots(liveness, node->outputs);
}

static void walk_region(Timeline *t, Liveness *liveness, const Region *region) {
  liveness_advance(liveness);
  PUSH(liveness->cx, &t->node_at, region->owner);
  for (int i = 0; i < region->parameters.count; i++)
    liveness_touch(liveness, region->parameters.items[i]->id);
  FOR_EACH_NODE (node, region) walk_node(t, liveness, node);
}

Timeline timeline_new(Graph *graph) {
  Context *cx = graph->cx;
  Timeline t = {.begin = NEW_ARRAY(cx, int, graph->node_count),
                .end = NEW_ARRAY(cx, int, graph->node_count),
                .last_use = NEW_ARRAY(cx, int, graph->value_count)};
  Liveness liveness = liveness_new(cx, graph->value_count);
  walk_region(&t, &liveness, graph->body);
  for (int id = 0; id < graph->value_count; id++) t.last_use[id] = liveness_of(&liveness, id).last;
  return t;
}
