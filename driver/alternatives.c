// Plans copies of a graph in other ways. Each has a context of its own, so that its memory (folded
// weights above all) is gone before the next begins, and its failure is no failure of the command.
#include "driver/alternatives.h"

#include "base/words.h"
#include "driver/budget.h"
#include "passes/fuse/fuse.h"

enum { MOST_NODES = 30000 }; // past this, the comparisons would take many seconds
enum { BUDGET_RUNGS = 4 };

typedef struct {
  const Graph *graph;
  const Target *target;
  const Options *options;
  Technique first_off; // it and the later ones
  Alternatives *out;
} Comparison;

static void add_switches(Context *cx, Technique technique, Words *switches) {
  switch (technique) {
  case TECHNIQUE_SHARING: PUSH(cx, switches, "reuse"); break;
  case TECHNIQUE_FUSION: words_add(cx, switches, fuse_rule_names(cx)); break;
  case TECHNIQUE_SCHEDULING: PUSH(cx, switches, "schedule"); break;
  default: PUSH(cx, switches, "tile,recompute"); break;
  }
}

static Graph *clone_into(Context *cx, const Graph *graph) {
  Graph moved = *graph;
  moved.cx = cx;
  return graph_clone(&moved);
}

static void measure_arena(Context *cx, void *argument) {
  const Comparison *comparison = argument;
  Words switches = {0};
  if (cx->disabled) PUSH(cx, &switches, cx->disabled);
  for (Technique technique = comparison->first_off; technique < TECHNIQUE_COUNT; technique++)
    add_switches(cx, technique, &switches);
  cx->disabled = words_join(cx, switches, ",");
  const PipelineOptions unlimited = options_unlimited(&comparison->options->pipeline);
  const Plan *plan =
      pipeline_run(clone_into(cx, comparison->graph), comparison->target, &unlimited);
  comparison->out->arena_before[comparison->first_off] = plan->arena_bytes;
}

static Tradeoffs copy_into(Context *cx, Tradeoffs list) {
  return (Tradeoffs){pool_copy(cx, list.items, list.count, sizeof(Tradeoff)), list.count};
}

static void list_tradeoffs(Context *cx, void *argument) {
  const Comparison *comparison = argument;
  Alternatives found;
  budget_list_tradeoffs(clone_into(cx, comparison->graph), comparison->options, BUDGET_RUNGS,
                        &found);
  comparison->out->tradeoffs = copy_into(comparison->graph->cx, found.tradeoffs);
  comparison->out->budgets = copy_into(comparison->graph->cx, found.budgets);
}

Alternatives alternatives_plan(Graph *graph, const Options *options, bool lists_tradeoffs) {
  Context *cx = graph->cx;
  if (graph_nodes(graph).count > MOST_NODES) return (Alternatives){0};
  Alternatives alternatives = {.knows_savings = true};
  Comparison comparison = {graph, target_create(cx, &options->target), options,
                           .out = &alternatives};
  for (; alternatives.knows_savings && comparison.first_off < TECHNIQUE_COUNT;
       comparison.first_off++)
    alternatives.knows_savings = context_try_apart(cx, measure_arena, &comparison) == STATUS_OK;
  if (lists_tradeoffs) context_try_apart(cx, list_tradeoffs, &comparison);
  return alternatives;
}
