// Plans copies of a graph in other ways. Each has a context of its own, so that its memory (folded
// weights above all) is gone before the next begins, and its failure is no failure of the command.
#include "driver/alternatives.h"

#include "base/words.h"
#include "passes/fuse/fuse.h"

enum { MOST_NODES = 30000 }; // past this, the comparisons would take many seconds

typedef struct {
  const Graph *graph;
  const Target *target;
  PipelineOptions options;
  Technique first_off; // it and the later ones
  Alternatives *out;
} Trial;

static void add_switches(Context *cx, Technique technique, Words *switches) {
  switch (technique) {
  case TECHNIQUE_SHARING: PUSH(cx, switches, "reuse"); break;
  case TECHNIQUE_FUSION: words_add(cx, switches, fuse_rule_names(cx)); break;
  case TECHNIQUE_SCHEDULING: PUSH(cx, switches, "schedule"); break;
  default: PUSH(cx, switches, "tile"); break;
  }
}

static Graph *clone_into(Context *cx, const Graph *graph) {
  Graph moved = *graph;
  moved.cx = cx;
  return graph_clone(&moved);
}

static void measure_arena(Context *cx, void *argument) {
  const Trial *trial = argument;
  Words switches = {0};
  if (cx->disabled) PUSH(cx, &switches, cx->disabled);
  for (Technique technique = trial->first_off; technique < TECHNIQUE_COUNT; technique++)
    add_switches(cx, technique, &switches);
  cx->disabled = words_join(cx, switches, ",");
  const Plan *plan = pipeline_run(clone_into(cx, trial->graph), trial->target, &trial->options);
  trial->out->arena_before[trial->first_off] = plan->arena_bytes;
}

static void list_tradeoffs(Context *cx, void *argument) {
  const Trial *trial = argument;
  Tradeoffs found =
      pipeline_tradeoffs(clone_into(cx, trial->graph), trial->target, &trial->options);
  for (int i = 0; i < found.count; i++)
    PUSH(trial->graph->cx, &trial->out->tradeoffs, found.items[i]);
}

static bool try_apart(void (*work)(Context *, void *), Trial *trial) {
  return context_try_apart(trial->graph->cx, work, trial) == STATUS_OK;
}

Alternatives alternatives_list_tradeoffs(Graph *graph, const Options *options) {
  return (Alternatives){.tradeoffs = pipeline_tradeoffs(
                            graph, target_create(graph->cx, &options->target), &options->pipeline)};
}

Alternatives alternatives_plan(Graph *graph, const Options *options, bool lists_tradeoffs) {
  if (graph_nodes(graph).count > MOST_NODES) return (Alternatives){0};
  Alternatives alternatives = {.knows_savings = true};
  Trial trial = {graph,
                 target_create(graph->cx, &options->target),
                 {options->pipeline.extra_workspace},
                 .out = &alternatives};
  for (; alternatives.knows_savings && trial.first_off < TECHNIQUE_COUNT; trial.first_off++)
    alternatives.knows_savings = try_apart(measure_arena, &trial);
  if (lists_tradeoffs) try_apart(list_tradeoffs, &trial);
  return alternatives;
}
