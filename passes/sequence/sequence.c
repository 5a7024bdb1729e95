#include "passes/sequence/sequence.h"

#include "passes/sequence/describe.h"

int sequence_source(const Sequence *s, const Value *value) {
  const Node *producer = value_root(value)->producer;
  return producer && producer->parent == s->region ? s->task_of[producer->id] : NO_TASK;
}

int sequence_root(const Sequence *s, const Value *value) {
  value = value_root(value);
  return value_region(value) == s->region ? s->root_of[value->id] : NO_ROOT;
}

static void add_root(Sequence *s, Value *value, int maker) {
  s->root_of[value->id] = s->roots.count;
  PUSH(s->graph->cx, &s->roots, (Root){value, maker, maker, value_bytes(value), .state = NO_ROOT});
}

static void add_task(Sequence *s, Node *node) {
  Context *cx = s->graph->cx;
  const int index = s->task_of[node->id] = s->tasks.count;
  Task task = {node, kernel_needs(cx, s->target, target_select(s->target, node), node), index};
  task.first_root = s->roots.count;
  for (int i = 0; i < node->outputs.count; i++) {
    add_root(s, node_output(node, i), index);
    task.bytes += s->roots.items[s->roots.count - 1].bytes = value_bytes(node_output(node, i));
  }
  task.end_root = s->roots.count;
  describe_axes(s, &task);
  describe_work(s, &task);
  PUSH(cx, &s->tasks, task);
}

static bool is_table(const Sequence *s, const Node *node) {
  enum { LARGEST_TABLE = 32 << 10 };
  if (!s->graph->symbols || node->outputs.count != 1 || node->regions[0] ||
      node_descriptor(node)->has_effect || value_bytes(node_output(node, 0)) > LARGEST_TABLE)
    return false;
  for (int slot = 0; slot < node->inputs.count; slot++) {
    const Value *input = node_input(node, slot);
    if (input && (value_root(input)->parameter_of || sequence_source(s, input) != NO_TASK))
      return false;
  }
  return true;
}

static void note_last_reader(Sequence *s, Root *root) {
  const Node *reader = s->timeline->node_at.items[s->timeline->last_use[root->value->id]];
  if (reader == s->region->owner) return; // a state that nothing reads
  while (reader->parent != s->region) reader = reader->parent->owner;
  root->last_reader = (int)max_i64(root->last_reader, s->task_of[reader->id]);
  if (root->maker == NO_TASK) return;
  Task *maker = &s->tasks.items[root->maker];
  maker->last_reader = (int)max_i64(maker->last_reader, root->last_reader);
}

static void add_tasks(Sequence *s) {
  FOR_EACH_NODE (node, s->region) {
    s->task_of[node->id] = NO_TASK;
    if (!primitive_is_view(node->primitive) && !is_table(s, node)) add_task(s, node);
  }
  for (int i = 0; i < s->roots.count; i++) note_last_reader(s, &s->roots.items[i]);
}

static Sequence sequence_of_body(Graph *graph, const Target *target, const Layouts *layouts) {
  Context *cx = graph->cx;
  const Timeline timeline = timeline_new(graph);
  Sequence s = {graph,
                target,
                graph->body,
                graph_trains(graph),
                .layouts = layouts,
                .timeline = pool_copy(cx, &timeline, 1, sizeof timeline),
                .task_of = NEW_ARRAY(cx, int, graph->node_count),
                .root_of = NEW_ARRAY(cx, int, graph->value_count)};
  for (int id = 0; id < graph->value_count; id++) s.root_of[id] = NO_ROOT;
  for (int i = 0; s.trains && i < graph->states.count; i++)
    add_root(&s, graph->body->parameters.items[graph->states.items[i].input], NO_TASK);
  add_tasks(&s);
  discount_results(&s);
  measure_live_bytes(&s);
  if (s.trains) find_families(&s);
  return s;
}

Sequence sequence_new(Graph *graph, const Target *target) {
  return sequence_of_body(graph, target, NULL);
}

Sequence sequence_laid_out(Graph *graph, const Target *target) {
  return sequence_of_body(graph, target, choose_layouts(graph_clone(graph), target));
}

Sequence sequence_within(const Sequence *outer, const Task *owner, int which_region) {
  Sequence s = {outer->graph,
                outer->target,
                owner->node->regions[which_region],
                .layouts = outer->layouts,
                .timeline = outer->timeline,
                .task_of = outer->task_of,
                .root_of = outer->root_of};
  for (int i = 0; i < loop_states(owner->node); i++)
    add_root(&s, s.region->parameters.items[i], NO_TASK);
  add_tasks(&s);
  count_states(&s, &outer->roots.items[owner->first_root]);
  measure_live_bytes(&s);
  return s;
}

static void settle_view(Value *value, Node *reader, bool *settled) {
  Node *view = value->producer;
  if (!view || !primitive_is_view(view->primitive) || view->parent != reader->parent ||
      settled[view->id])
    return;
  settled[view->id] = true;
  settle_view(node_input(view, 0), reader, settled);
  node_move_before(view, reader);
}

void settle_views(Graph *graph) {
  graph_remove_dead(graph);
  bool *settled = NEW_ARRAY(graph->cx, bool, graph->node_count);
  const Nodes nodes = graph_nodes(graph);
  for (int i = 0; i < nodes.count; i++) {
    Node *node = nodes.items[i];
    if (primitive_is_view(node->primitive)) continue;
    const Values reads = node_reads(graph->cx, node);
    for (int k = 0; k < reads.count; k++) settle_view(reads.items[k], node, settled);
  }
}
