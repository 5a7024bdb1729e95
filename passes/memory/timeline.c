#include "passes/memory/timeline.h"

static void number_region(Timeline *t, const Region *region) {
  FOR_EACH_NODE (node, region) {
    t->begin[node->id] = t->length++;
    for (int i = 0; i < 2 && node->regions[i]; i++) number_region(t, node->regions[i]);
    t->end[node->id] = node->regions[0] ? t->length++ : t->begin[node->id];
    for (int i = 0; i < node->outputs.count; i++)
      t->last_use[node_output(node, i)->id] = t->end[node->id];
  }
}

static int moment_of_use(const Timeline *t, const Node *user, const Value *root) {
  int moment = t->begin[user->id];
  const Region *home = value_region(root);
  for (const Region *region = user->parent; region != home && region->owner;
       region = region->owner->parent)
    if (node_is_loop(region->owner)) moment = t->end[region->owner->id];
  return moment;
}

Timeline timeline_new(Graph *graph) {
  Context *cx = graph->cx;
  Timeline t = {0, NEW_ARRAY(cx, int, graph->node_count), NEW_ARRAY(cx, int, graph->node_count),
                NEW_ARRAY(cx, int, graph->value_count)};
  number_region(&t, graph->body);
  const Nodes nodes = graph_nodes(graph);
  for (int i = 0; i < nodes.count; i++) {
    const Node *node = nodes.items[i];
    if (primitive_is_view(node->primitive)) continue;
    for (int slot = 0; slot < node->inputs.count; slot++) {
      if (!node_input(node, slot)) continue;
      const Value *root = value_root(node_input(node, slot));
      t.last_use[root->id] = (int)max_i64(t.last_use[root->id], moment_of_use(&t, node, root));
    }
  }
  return t;
}

Profile profile_new(Context *cx, int length) {
  return (Profile){length, NEW_ARRAY(cx, int64_t, 4 * (int64_t)length),
                   NEW_ARRAY(cx, int64_t, 4 * (int64_t)length)};
}

// A node of the tree, and the moments that it covers.
typedef struct {
  int at, first, last;
} Subtree;

static Subtree left_of(Subtree s) { return (Subtree){2 * s.at, s.first, (s.first + s.last) / 2}; }
static Subtree right_of(Subtree s) {
  return (Subtree){2 * s.at + 1, (s.first + s.last) / 2 + 1, s.last};
}

static void add_within(Profile *p, Subtree s, int first, int last, int64_t amount) {
  if (last < s.first || s.last < first) return;
  if (first <= s.first && s.last <= last) {
    p->added[s.at] += amount;
    p->highest[s.at] += amount;
    return;
  }
  add_within(p, left_of(s), first, last, amount);
  add_within(p, right_of(s), first, last, amount);
  p->highest[s.at] =
      p->added[s.at] + max_i64(p->highest[left_of(s).at], p->highest[right_of(s).at]);
}

static int64_t max_within(const Profile *p, Subtree s, int first, int last) {
  if (last < s.first || s.last < first) return INT64_MIN / 2;
  if (first <= s.first && s.last <= last) return p->highest[s.at];
  return p->added[s.at] +
         max_i64(max_within(p, left_of(s), first, last), max_within(p, right_of(s), first, last));
}

void profile_add(Profile *profile, int first, int last, int64_t amount) {
  if (first <= last) add_within(profile, (Subtree){1, 0, profile->length - 1}, first, last, amount);
}

int64_t profile_max(const Profile *profile, int first, int last) {
  return max_within(profile, (Subtree){1, 0, profile->length - 1}, first, last);
}
