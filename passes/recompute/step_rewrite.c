// Writes an itinerary into a copy of the step's graph. The tasks stay where they are, the repeats
// go between them, and every reader takes the latest copy of what it reads.
#include "passes/recompute/step.h"

#include "ir/remark.h"
#include "passes/fuse/fuse.h"
#include "passes/memory/layouts.h"
#include "passes/memory/updates.h"
#include "passes/recompute/repeat.h"

typedef struct {
  Graph *graph;
  Values *inputs; // by task, as they were
  Value **latest; // by the id of a root: its last repeat so far, or NULL
} Rewriter;

static Value *latest_copy(const Rewriter *r, Value *value, Node *before) {
  if (!value || value_region(value) != r->graph->body) return value;
  Value *again = r->latest[value_root(value)->id];
  return again ? repeat_views(r->graph, value, again, before) : value;
}

static void read_latest_copies(const Rewriter *r, Node *node, Node *task) {
  for (int slot = 0; slot < node->inputs.count; slot++) {
    Value *input = node_input(node, slot), *latest = latest_copy(r, input, task);
    if (latest != input) node_set_input(node, slot, latest);
  }
  for (int i = 0; i < 2 && node->regions[i]; i++)
    FOR_EACH_NODE (inner, node->regions[i]) read_latest_copies(r, inner, task);
}

static void repeat_task(const Rewriter *r, const Node *node, Values inputs, Node *before) {
  Values latest = {0};
  for (int slot = 0; slot < inputs.count; slot++)
    PUSH(r->graph->cx, &latest, latest_copy(r, inputs.items[slot], before));
  const Node *again = repeat_node(r->graph, node, before, latest);
  for (int i = 0; i < node->outputs.count; i++)
    r->latest[node_output(node, i)->id] = node_output(again, i);
  remark_repeated(r->graph, node_output(node, 0), before);
}

// A tensor that the backward pass no longer reads may now vanish into its one reader, and so may a
// repeat. What fusion missed it has said already.
static void fuse_again(Graph *graph, const Target *target) {
  const int said = graph->remarks.count;
  fuse_epilogues(graph, target);
  fuse_elementwise(graph, target);
  graph->remarks.count = said;
  choose_layouts(graph, target);
}

Graph *step_with_repeats(const StepProblem *step, const Itinerary *itinerary) {
  const Sequence *s = &step->sequence;
  Graph *graph = graph_clone(s->graph);
  Context *cx = graph->cx;
  const Rewriter r = {graph, NEW_ARRAY(cx, Values, s->tasks.count),
                      NEW_ARRAY(cx, Value *, graph->value_count)};
  Node **nodes = NEW_ARRAY(cx, Node *, s->tasks.count);
  FOR_EACH_NODE (node, graph->body) {
    const int task = s->task_of[node->id];
    if (task == NO_TASK) continue;
    nodes[task] = node;
    for (int slot = 0; slot < node->inputs.count; slot++)
      PUSH(cx, &r.inputs[task], node_input(node, slot));
  }
  const Run *runs = itinerary->runs.items;
  for (int at = 0, written = 0; at < itinerary->runs.count; at++) {
    if (runs[at].is_repeat) continue;
    Node *reader = nodes[runs[at].task];
    for (; written < at; written++)
      repeat_task(&r, nodes[runs[written].task], r.inputs[runs[written].task], reader);
    read_latest_copies(&r, reader, reader);
    written++;
  }
  graph_remove_dead(graph);
  fuse_again(graph, s->target);
  if (context_enabled(cx, "schedule")) order_updates(graph);
  return graph;
}
