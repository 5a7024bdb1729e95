#include "passes/sequence/sequence.h"

#include "ir/liveness.h"
#include "passes/memory/timeline.h"
#include "passes/sequence/describe.h"

int sequence_source(const Sequence *s, const Value *value) {
  const Node *producer = value_root(value)->producer;
  return producer ? s->task_of[producer->id] : NO_TASK;
}

int sequence_root(const Sequence *s, const Value *value) {
  return s->root_of[value_root(value)->id];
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
    Value *output = node_output(node, i);
    if (i == 0 || s->trains) add_root(s, output, index);
    s->root_of[output->id] = s->roots.count - 1;
    s->roots.items[s->roots.count - 1].bytes += value_bytes(output);
    task.bytes += value_bytes(output);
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

static void note_last_reader(Sequence *s, const Timeline *timeline, const Value *value) {
  const Node *reader = timeline->node_at.items[timeline->last_use[value->id]];
  if (!reader) return; // a state that nothing reads
  while (reader->parent->owner) reader = reader->parent->owner;
  Root *root = &s->roots.items[s->root_of[value->id]];
  root->last_reader = (int)max_i64(root->last_reader, s->task_of[reader->id]);
  if (root->maker == NO_TASK) return;
  Task *maker = &s->tasks.items[root->maker];
  maker->last_reader = (int)max_i64(maker->last_reader, root->last_reader);
}

static void find_last_readers(Sequence *s) {
  const Timeline timeline = timeline_new(s->graph);
  for (int i = 0; i < s->roots.count && s->roots.items[i].maker == NO_TASK; i++)
    note_last_reader(s, &timeline, s->roots.items[i].value);
  for (int index = 0; index < s->tasks.count; index++) {
    const Node *node = s->tasks.items[index].node;
    for (int i = 0; i < node->outputs.count; i++)
      note_last_reader(s, &timeline, node_output(node, i));
  }
}

// Returns the value's root, or NULL if no task makes it.
static Root *discount(Sequence *s, const Value *value) {
  if (sequence_source(s, value) == NO_TASK) return NULL;
  Root *root = &s->roots.items[sequence_root(s, value)];
  const int64_t bytes = min_i64(root->bytes, value_bytes(value));
  root->bytes -= bytes;
  s->tasks.items[root->maker].bytes -= bytes;
  return root;
}

static void keep_whole(Task *task) {
  for (int axis = 0; axis < CUT_AXES; axis++) task->links[axis] = NULL;
}

// The model's outputs lie in the io, not in the arena. A state's next value lies in the state, from
// before any rows are added to it, and adding them in bands would save nothing.
static void discount_results(Sequence *s) {
  const Values results = region_results(s->graph->body);
  for (int i = 0; i < results.count; i++) {
    Root *root = discount(s, results.items[i]);
    const GraphState *state = graph_state_of_result(s->graph, i);
    if (root && state && state->length) keep_whole(&s->tasks.items[root->maker]);
    if (!state || !s->trains) continue;
    while (root && node_descriptor(root->value->producer)->updates_input) {
      keep_whole(&s->tasks.items[root->maker]);
      root = discount(s, node_input(root->value->producer, 0));
    }
    if (root) root->state = sequence_root(s, s->graph->body->parameters.items[state->input]);
  }
}

// The bytes of dying inputs that a task's output is likely to take over.
static int64_t bytes_taken_over(const Sequence *s, int index) {
  const Task *task = &s->tasks.items[index];
  if (task->first_root == task->end_root) return 0;
  const Descriptor *descriptor = node_descriptor(task->node);
  const int64_t own = s->roots.items[task->first_root].bytes;
  int64_t taken = 0;
  for (int slot = 0; slot < task->node->inputs.count; slot++) {
    const Value *input = node_input(task->node, slot);
    const int root = input ? sequence_root(s, input) : NO_ROOT;
    if (root == NO_ROOT || s->roots.items[root].last_reader != index) continue;
    const int64_t bytes = s->roots.items[root].bytes;
    const bool overwritable = task->needs.inputs[slot].overwritable ||
                              (s->trains && descriptor->updates_input && slot == 0);
    if (descriptor->parts || (overwritable && bytes == own)) taken += bytes;
  }
  return min_i64(taken, own);
}

static void measure_live_bytes(Sequence *s) {
  Context *cx = s->graph->cx;
  int64_t *live = NEW_ARRAY(cx, int64_t, s->tasks.count + 1);
  for (int i = 0; i < s->roots.count; i++) {
    const Root *root = &s->roots.items[i];
    if (root->bytes) tally_add(cx, live, (Lifetime){root->maker, root->last_reader}, root->bytes);
  }
  tally_finish(cx, live, s->tasks.count);
  for (int i = 0; i < s->tasks.count; i++) {
    Task *task = &s->tasks.items[i];
    task->live_before = live[i] - task->bytes;
    task->peak = live[i] - bytes_taken_over(s, i) + task->needs.least_workspace;
  }
}

Sequence sequence_new(Graph *graph, const Target *target) {
  Sequence s = {graph, target, graph_trains(graph),
                .task_of = NEW_ARRAY(graph->cx, int, graph->node_count),
                .root_of = NEW_ARRAY(graph->cx, int, graph->value_count)};
  for (int id = 0; id < graph->value_count; id++) s.root_of[id] = NO_ROOT;
  for (int i = 0; s.trains && i < graph->states.count; i++)
    add_root(&s, graph->body->parameters.items[graph->states.items[i].input], NO_TASK);
  FOR_EACH_NODE (node, graph->body) {
    s.task_of[node->id] = NO_TASK;
    if (!primitive_is_view(node->primitive) && !is_table(&s, node)) add_task(&s, node);
  }
  find_last_readers(&s);
  discount_results(&s);
  measure_live_bytes(&s);
  if (s.trains) find_families(&s);
  return s;
}

static void settle_view(Value *value, Node *reader, bool *settled) {
  Node *view = value->producer;
  if (!view || !primitive_is_view(view->primitive) || settled[view->id]) return;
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
    if (node->parent != graph->body || primitive_is_view(node->primitive)) continue;
    const Values reads = node_reads(graph->cx, node);
    for (int k = 0; k < reads.count; k++) settle_view(reads.items[k], node, settled);
  }
}
