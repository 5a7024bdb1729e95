// What a missed fusion costs. Nothing is estimated: once the other rules have done what they can,
// the steps that do the miss's work are counted, and so are the tensors that pass only between
// them. A match would have made those steps one, and stored none of those tensors.
#include "ir/descriptor.h"
#include "passes/fuse/miss.h"

enum { MAX_VIEWS = 16, MAX_READERS = 64 };

typedef struct {
  Graph *graph;
  Table doers; // from an origin's identity to the Nodes that do its work
  int *stamps; // by node id: the last miss whose step it was
  int stamp;
} Pricer;

static Nodes *doers_of(Pricer *pricer, const Origin *origin, bool may_add) {
  Context *cx = pricer->graph->cx;
  char key[32];
  snprintf(key, sizeof key, "%p", (const void *)origin);
  Nodes *doers = table_get(&pricer->doers, key);
  if (!doers && may_add)
    table_set(cx, &pricer->doers, pool_format(cx, "%s", key), doers = NEW(cx, Nodes));
  return doers;
}

// Whether the miss has a share in `step` that would go. A product that merely does some of its work
// on the way, as an epilogue or a prologue, would run all the same, and so would the conversions
// around a half-precision kernel that the target lacks.
static bool is_step_of(const Node *step, const Node *work) {
  if (node_scalar_op(step) == OP_CAST) return node_scalar_op(work) == OP_CAST;
  return !node_descriptor(step)->epilogue || node_descriptor(work)->epilogue;
}

static Nodes steps_of(Pricer *pricer, const Remark *miss) {
  Nodes steps = {0};
  pricer->stamp++;
  for (int i = 0; i < miss->work.count; i++) {
    const Node *work = miss->work.items[i];
    for (int j = 0; j < work->origins.count; j++) {
      const Nodes *doers = doers_of(pricer, work->origins.items[j], false);
      for (int k = 0; k < doers->count; k++) {
        Node *step = doers->items[k];
        if (pricer->stamps[step->id] == pricer->stamp || !is_step_of(step, work)) continue;
        pricer->stamps[step->id] = pricer->stamp;
        PUSH(pricer->graph->cx, &steps, step);
      }
    }
  }
  return steps;
}

static bool is_read_only_within(const Pricer *pricer, const Value *value, int views) {
  if (value->use_count > MAX_READERS) return false;
  FOR_EACH_USE (use, value) {
    const Node *reader = use->node;
    if (node_descriptor(reader)->view
            ? views == MAX_VIEWS || !is_read_only_within(pricer, node_output(reader, 0), views + 1)
            : pricer->stamps[reader->id] != pricer->stamp)
      return false;
  }
  return value->use_count > 0;
}

static bool is_in_a_loop(const Node *node) {
  for (const Node *owner = node->parent->owner; owner; owner = owner->parent->owner)
    if (node_is_loop(owner)) return true;
  return false;
}

static MissCost cost_of(Pricer *pricer, const Remark *miss) {
  Nodes steps = steps_of(pricer, miss);
  MissCost cost = {true, (int)max_i64(steps.count - !miss->joins_a_neighbour, 0)};
  for (int i = 0; i < steps.count; i++) {
    const Node *step = steps.items[i];
    cost.per_trip |= is_in_a_loop(step);
    for (int slot = 0; slot < step->outputs.count; slot++)
      if (is_read_only_within(pricer, node_output(step, slot), 0))
        cost.bytes += value_bytes(node_output(step, slot));
  }
  return cost;
}

void misses_price(Graph *graph) {
  Pricer pricer = {graph};
  for (int i = 0; i < graph->remarks.count; i++) {
    Nodes work = graph->remarks.items[i]->work;
    for (int j = 0; j < work.count; j++)
      for (int k = 0; k < work.items[j]->origins.count; k++)
        doers_of(&pricer, work.items[j]->origins.items[k], true);
  }
  if (!pricer.doers.count) return;
  Nodes nodes = graph_nodes(graph);
  for (int i = 0; i < nodes.count; i++)
    for (int j = 0; node_needs_kernel(nodes.items[i]) && j < nodes.items[i]->origins.count; j++) {
      Nodes *doers = doers_of(&pricer, nodes.items[i]->origins.items[j], false);
      if (doers) PUSH(graph->cx, doers, nodes.items[i]);
    }
  pricer.stamps = NEW_ARRAY(graph->cx, int, graph->node_count);
  for (int i = 0; i < graph->remarks.count; i++) {
    Remark *said = graph->remarks.items[i];
    if (said->work.count) said->cost = cost_of(&pricer, said);
  }
}
