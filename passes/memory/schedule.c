// States each region to the ordering solver, and applies its answer. The solver's picture leaves
// out concatenations made in place, so the new order is kept only if it really has the lower peak.
#include "passes/memory/gates.h"
#include "passes/memory/placement.h"
#include "passes/memory/updates.h"
#include "solvers/order/order.h"

typedef struct {
  Context *cx;
  const Layouts *layouts;
  int *task_of;  // by node id
  int *block_of; // by value id
  const Node *const *gates;
  Overwrites overwrites;
} Scheduler;

typedef struct {
  const Region *region;
  OrderProblem problem;
  Nodes tasks;
  VECTOR(int) last_reader; // by block, to list each once
  Indices effects;         // the last measure, and the checks since
  const Node *guard;       // the last so far of those that a training step's updates wait for
} Statement;

static bool made_in(const Region *region, const Value *root) {
  return root->producer && root->producer->parent == region;
}

// Measures keep their order, and follow the checks that may be what keeps them within bounds.
static void order_around_measures(const Scheduler *s, Statement *st, const Node *node,
                                  OrderTask *task) {
  if (s->gates[node->id]) PUSH(s->cx, &task->after, s->task_of[s->gates[node->id]->id]);
  while (node_measures(node) && st->effects.count)
    PUSH(s->cx, &task->after, st->effects.items[--st->effects.count]);
  if (node_descriptor(node)->has_effect) PUSH(s->cx, &st->effects, s->task_of[node->id]);
}

// A state is overwritten only after the readers that precede that now. Nor may a guard be put off,
// since every gradient would wait for it.
static void order_around_updates(const Scheduler *s, Statement *st, const Node *node,
                                 OrderTask *task) {
  if (st->guard) PUSH(s->cx, &task->after, s->task_of[st->guard->id]);
  if (node->phase == PHASE_UPDATE && node_descriptor(node)->has_effect) st->guard = node;
  const Nodes readers = s->overwrites.readers[node->id];
  for (int i = 0; i < readers.count; i++) {
    const int reader = s->task_of[readers.items[i]->id];
    if (reader < st->tasks.count && st->tasks.items[reader] == readers.items[i])
      PUSH(s->cx, &task->after, reader);
  }
}

static void add_task(const Scheduler *s, Statement *st, Node *node) {
  const int index = s->task_of[node->id] = st->tasks.count;
  OrderTask task = {.workspace = choice_of(s->layouts, node)->needs.least_workspace};
  const Values reads = node_reads(s->cx, node);
  for (int i = 0; i < reads.count; i++) {
    const Value *root = value_root(reads.items[i]);
    if (!made_in(st->region, root) || st->last_reader.items[s->block_of[root->id]] == index)
      continue;
    st->last_reader.items[s->block_of[root->id]] = index;
    PUSH(s->cx, &task.reads, s->block_of[root->id]);
    PUSH(s->cx, &task.after, s->task_of[root->producer->id]);
  }
  order_around_measures(s, st, node, &task);
  order_around_updates(s, st, node, &task);
  for (int slot = 0; slot < node->inputs.count && node->outputs.count; slot++) {
    if (!slot_is_overwritable(s->layouts, node, slot)) continue;
    const Value *root = value_root(node_input(node, slot));
    if (made_in(st->region, root) && value_bytes(root) == value_bytes(node_output(node, 0)))
      PUSH(s->cx, &task.overwritable, s->block_of[root->id]);
  }
  for (int i = 0; i < node->outputs.count; i++) {
    s->block_of[node_output(node, i)->id] = st->problem.blocks.count;
    PUSH(s->cx, &task.makes, st->problem.blocks.count);
    const Value *made = node_output(node, i);
    PUSH(s->cx, &st->problem.blocks,
         (OrderBlock){s->overwrites.lies_in_state[made->id] ? 0 : value_bytes(made)});
    PUSH(s->cx, &st->last_reader, -1);
  }
  PUSH(s->cx, &st->problem.tasks, task);
  PUSH(s->cx, &st->tasks, node);
}

static Statement state_region(const Scheduler *s, const Region *region) {
  Statement st = {region};
  FOR_EACH_NODE (node, region)
    if (node != region->last && !primitive_is_view(node->primitive)) add_task(s, &st, node);
  const Values results = region_results(region);
  for (int i = 0; i < results.count; i++) {
    const Value *root = value_root(results.items[i]);
    if (!made_in(region, root)) continue;
    OrderBlock *block = &st.problem.blocks.items[s->block_of[root->id]];
    block->kept = true;
    if (!region->owner && block->size == value_bytes(results.items[i]))
      block->size = 0; // it lies in the io
  }
  return st;
}

static void move_views_to_end(const Region *region, const Value *value) {
  FOR_EACH_USE (use, value) {
    if (use->node->parent != region || !primitive_is_view(use->node->primitive)) continue;
    node_move_before(use->node, region->last);
    move_views_to_end(region, node_output(use->node, 0));
  }
}

// Returns whether anything changed its place.
static bool schedule_region(const Scheduler *s, const Region *region) {
  const Statement st = state_region(s, region);
  const int *order = order_solve(s->cx, &st.problem);
  bool changed = false;
  for (int i = 0; i < st.tasks.count; i++) {
    Node *node = st.tasks.items[order[i]];
    changed |= order[i] != i;
    node_move_before(node, region->last);
    for (int k = 0; k < node->outputs.count; k++) move_views_to_end(region, node_output(node, k));
    for (int k = 0; k < 2 && node->regions[k]; k++) changed |= schedule_region(s, node->regions[k]);
  }
  hold_views_at_gates(s->layouts->graph, region, s->gates);
  return changed;
}

Placement *schedule_and_place(const Layouts *layouts) {
  Graph *graph = layouts->graph;
  Context *cx = graph->cx;
  if (!context_enabled(cx, "schedule")) return place_values(layouts);
  order_updates(graph);
  Placement *as_written = place_values(layouts);

  const Nodes written_order = graph_nodes(graph);
  const Scheduler s = {cx,
                       layouts,
                       NEW_ARRAY(cx, int, graph->node_count),
                       NEW_ARRAY(cx, int, graph->value_count),
                       find_gates(graph),
                       find_overwrites(graph)};
  if (!schedule_region(&s, graph->body)) return as_written;
  order_updates(graph);
  Placement *scheduled = place_values(layouts);
  if (scheduled->peak < as_written->peak) return scheduled;
  for (int i = 0; i < written_order.count; i++)
    node_move_before(written_order.items[i], written_order.items[i]->parent->last);
  return as_written;
}

// A step's peak, with every activation held, says nothing of the plan that is to come. An order
// chosen for it would put off a large weight's gradient, and keep what that reads from being tiled.
void schedule_for_search(const Layouts *layouts) {
  if (!graph_trains(layouts->graph))
    schedule_and_place(layouts);
  else if (context_enabled(layouts->graph->cx, "schedule"))
    order_updates(layouts->graph);
}
